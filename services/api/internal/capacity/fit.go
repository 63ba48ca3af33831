package capacity

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/model/topology"
)

const (
	maxRequests = 100
	// maxPerNode keeps a tiny request on a node with no limit on pods from overflowing the count.
	maxPerNode = 1 << 31
)

// A Shape is what one task requests, in order of name.
type Shape amounts

// ParseShape reads a task's requests. It refuses GPUs that no job could ask for, such as one and a half.
func ParseShape(requests map[string]string) (Shape, error) {
	if len(requests) > maxRequests {
		return nil, fmt.Errorf("a task may request at most %d resources", maxRequests)
	}
	var shape Shape
	gpus := map[string]string{}
	for _, resource := range slices.Sorted(maps.Keys(requests)) {
		text := requests[resource]
		value, ok := resources.LargeAmount(resource, text)
		if !ok {
			return nil, fmt.Errorf("%.100s: %.64q is not a quantity such as 8, 500m or 64Gi", resource, text)
		}
		if value > 0 {
			shape = append(shape, amount{resource: resource, value: value})
		}
		if resources.IsGPU(resource) {
			gpus[resource] = text
		}
	}
	if len(shape) == 0 {
		return nil, errors.New("say what one task requests, such as " + resources.NvidiaGPU + "=8")
	}
	if err := jobs.CheckRequest("requests", gpus); err != nil {
		return nil, err
	}
	return shape, nil
}

// NeedsGPUs says whether Fit will look at the nodes' Shares.
func (s Shape) NeedsGPUs() bool {
	return slices.ContainsFunc(s, func(a amount) bool { return resources.IsGPU(a.resource) })
}

type placeKey struct {
	backend, gpuModel string
	domain            topology.Domain
}

func placeOf(n *Node, label string) placeKey {
	key := placeKey{backend: n.Backend, gpuModel: n.GPUModel}
	if value := n.Labels[label]; value != "" {
		key.domain = topology.Domain{Label: label, Value: value}
	}
	return key
}

func (k placeKey) compare(other placeKey) int {
	return cmp.Or(cmp.Compare(k.backend, other.backend), cmp.Compare(k.gpuModel, other.gpuModel), cmp.Compare(k.domain.Value, other.domain.Value))
}

func (k placeKey) place(tasks, nodes int) *musterv1.FitPlace {
	return &musterv1.FitPlace{Backend: k.backend, GpuModel: k.gpuModel, Domain: k.domain.String(), Tasks: int64(tasks), Nodes: int32(nodes)}
}

// Fit counts the tasks that would fit. A task is never split between nodes. If label is not empty, each of its
// values is a place of its own.
func (s Shape) Fit(nodes iter.Seq[*Node], label string) *musterv1.FitResponse {
	resp := &musterv1.FitResponse{Excluded: map[string]int32{}}
	places := map[placeKey]*musterv1.FitPlace{}
	for n := range nodes {
		tasks, whyNone := s.fitOn(n)
		if tasks == 0 {
			exclude(resp, n, whyNone)
			continue
		}
		key := placeOf(n, label)
		place := places[key]
		if place == nil {
			place = key.place(0, 0)
			places[key] = place
			resp.Places = append(resp.Places, place)
		}
		place.Tasks += tasks
		place.Nodes++
		resp.Tasks += tasks
		resp.Nodes++
	}
	slices.SortStableFunc(resp.GetPlaces(), func(a, b *musterv1.FitPlace) int { return cmp.Compare(b.GetTasks(), a.GetTasks()) })
	return resp
}

const tainted = "tainted"

// exclude counts a node that fits no task.
func exclude(resp *musterv1.FitResponse, n *Node, why string) {
	resp.Excluded[why]++
	if why != tainted {
		return
	}
	if resp.Taints == nil {
		resp.Taints = map[string]int32{}
	}
	resp.Taints[n.Taint]++
}

func (s Shape) fitOn(n *Node) (tasks int64, whyNone string) {
	switch {
	case n.State != fleet.NodeAvailable:
		return 0, string(n.State)
	case n.Taint != "":
		return 0, tainted
	}
	// Every task is a pod, of which a node may limit the number.
	if _, limited := n.allocatable.of(resources.Pods); limited {
		s = append(slices.Clip(s), amount{resource: resources.Pods, value: 1})
	}
	tasks = maxPerNode
	for _, want := range s {
		if resources.IsGPU(want.resource) && !n.layout.GivesWholeGPUs(want.resource) {
			return 0, "shared GPUs"
		}
		have, used, known := n.supplyOf(want.resource)
		if !known && have >= want.value {
			return 0, "usage unknown"
		}
		room := (have - used) / want.value
		if resources.IsGPU(want.resource) {
			room = min(room, fitOnDevices(resources.GPURequestOf(want.value), have, used, n.Shares))
		}
		if room <= 0 {
			return 0, "insufficient " + want.resource
		}
		tasks = min(tasks, room)
	}
	return tasks, ""
}

// supplyOf is what a node has of a resource, and what is requested of it. A request for nvidia.com/gpu
// can be met by DRA, so the two names are for the same GPUs, and requests under either take them.
func (n *Node) supplyOf(resource string) (have, used int64, known bool) {
	offered, _ := n.allocatable.of(resource)
	used, known = n.used(resource)
	plain, dra := resources.NamesOf(resource)
	byDRA, hasDRA := n.allocatable.of(dra)
	if dra == "" || !hasDRA {
		return offered.value, used, known
	}
	byPlugin, _ := n.allocatable.of(plain)
	have = min(max(byPlugin.value, byDRA.value), int64(n.layout.Allocatable.Milli()))
	if resource == plain && byPlugin.value > 0 {
		have = min(have, byPlugin.value)
	}
	if n.DividedByDRA != "" && resource == plain {
		have = min(have, resources.Undivided(byDRA.value, n.DividedByDRA))
	}
	return have, int64(n.requestedGPUs.Milli()), n.gpusKnown
}

// A Share is the part of one GPU that a job holds.
type Share struct {
	// Device is the GPU's index on its node, and Amount is in thousandths.
	Device, Amount int32
}

// fitOnDevices counts the tasks that fit on a node's GPUs, as the scheduler does.
//
// The usage is only a sum, and 3 GPUs could be three tasks of 1 or five tasks of 0.6. So each share is
// taken from the device that holds it. The rest of the usage is rounded up to whole devices, and
// takes the emptiest.
func fitOnDevices(request resources.GPURequest, allocatable, used int64, shares []Share) int64 {
	count := min(allocatable/resources.WholeGPU, jobs.MaxGPUs)
	// A constant capacity keeps this off the heap for all but the largest nodes.
	free := make([]int32, 0, 16)
	for range count {
		free = append(free, resources.WholeGPU)
	}
	var taken int64
	for _, share := range shares {
		used -= int64(share.Amount)
		if int64(share.Device) < count {
			free[share.Device] -= share.Amount
		} else {
			// The node has lost a GPU since, so it is not known which device the task is on.
			taken++
		}
	}
	taken += resources.MilliGPUs(max(0, used)).Devices()
	slices.Sort(free)
	return request.Fit(free[:max(0, count-taken)])
}
