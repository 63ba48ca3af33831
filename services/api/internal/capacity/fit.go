package capacity

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	musterv1 "example.com/muster/proto/muster/v1"
)

const (
	maxRequests = 100
	// maxPerNode keeps a tiny request on a node with no limit on pods from overflowing the count.
	maxPerNode = 1 << 31
)

// A Shape is what one task requests, in order of name.
type Shape Resources

// ParseShape reads a task's requests.
func ParseShape(requests map[string]string) (shape Shape, err error) {
	if len(requests) > maxRequests {
		return nil, fmt.Errorf("a task may request at most %d resources", maxRequests)
	}
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		milli := milliOf(requests[name])
		if math.IsNaN(milli) {
			return nil, fmt.Errorf("%.100s: %.64q is not a quantity such as 8, 500m or 64Gi", name, requests[name])
		}
		if milli > 0 {
			shape = append(shape, amount{name, milli})
		}
	}
	if len(shape) == 0 {
		return nil, errors.New("say what one task requests, such as nvidia.com/gpu=8")
	}
	return shape, nil
}

// Fit counts the tasks that would fit. A task is never split between nodes.
func (s Shape) Fit(nodes []Node) *musterv1.FitResponse {
	resp := &musterv1.FitResponse{Excluded: map[string]int32{}}
	places := map[groupKey]*musterv1.FitPlace{}
	for i := range nodes {
		n := &nodes[i]
		tasks, whyNone := s.fitOn(n)
		if tasks == 0 {
			resp.Excluded[whyNone]++
			continue
		}
		key := groupKey{backend: n.Backend, gpuModel: n.GPUModel}
		place := places[key]
		if place == nil {
			place = &musterv1.FitPlace{Backend: n.Backend, GpuModel: n.GPUModel}
			places[key], resp.Places = place, append(resp.Places, place)
		}
		place.Tasks, place.Nodes = place.GetTasks()+tasks, place.GetNodes()+1
		resp.Tasks, resp.Nodes = resp.GetTasks()+tasks, resp.GetNodes()+1
	}
	slices.SortStableFunc(resp.GetPlaces(), func(a, b *musterv1.FitPlace) int { return cmp.Compare(b.GetTasks(), a.GetTasks()) })
	return resp
}

func (s Shape) fitOn(n *Node) (tasks int64, whyNone string) {
	switch {
	case n.State != Available:
		return 0, n.State
	case n.Tainted:
		return 0, "tainted"
	}
	// Every task is a pod, of which a node may limit the number.
	if _, limited := n.Allocatable.of("pods"); limited {
		s = append(slices.Clip(s), amount{"pods", 1000})
	}
	most := float64(maxPerNode)
	for _, want := range s {
		have, _ := n.Allocatable.of(want.name)
		used, known := n.used(want.name)
		switch {
		case math.IsNaN(have) || have < want.milli, known && have-used < want.milli:
			return 0, "insufficient " + want.name
		case !known:
			return 0, "usage unknown"
		}
		most = min(most, math.Floor((have-used)/want.milli))
	}
	return int64(most), ""
}
