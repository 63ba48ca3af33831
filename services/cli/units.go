package cli

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"

	"example.com/muster/services/internal/model/resources"
)

const gpu = "nvidia.com/gpu"

// readable shows a quantity as people say it: cores, GiB, or a count. An invalid one stays as written.
func readable(resource, text string) string {
	q, ok := resources.Parse(text)
	if !ok {
		return text + "(invalid)"
	}
	return readableAmount(resource, q.AsApproximateFloat64())
}

func readableAmount(resource string, amount float64) string {
	if resource == "memory" || resource == "ephemeral-storage" || strings.HasPrefix(resource, "hugepages-") {
		return decimal(amount/(1<<30), 1) + "Gi"
	}
	return decimal(amount, 3)
}

// gpuResourceOf names the resource that is a node's whole GPUs.
func gpuResourceOf(allocatable map[string]string) string {
	const amd = "amd.com/gpu"
	if _, offered := allocatable[amd]; offered && cmp.Or(allocatable[gpu], "0") == "0" {
		return amd
	}
	return gpu
}

func decimal(value float64, places int) string {
	scale := math.Pow10(places)
	return strconv.FormatFloat(math.Round(value*scale)/scale, 'f', -1, 64)
}

func age(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return duration.HumanDuration(max(0, time.Since(t.AsTime())))
}

func exactTime(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Format(time.RFC3339Nano)
}

// pairs writes a map as a label selector would.
func pairs(m map[string]string) string {
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		parts = append(parts, key+"="+m[key])
	}
	return strings.Join(parts, ",")
}
