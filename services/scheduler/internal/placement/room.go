// Package placement chooses a node and its GPUs for a task, so as to strand the fewest GPUs.
// It knows nothing of jobs, Kafka or SQL.
package placement

import (
	"slices"

	"example.com/muster/services/internal/model/resources"
)

// A Size is what a task needs of the resources that placement weighs. It is a struct rather than a
// resources.Amounts because the inner loop cannot afford map lookups.
type Size struct {
	CPU, Memory int64
	// GPU is zero for a task that needs none.
	GPU resources.GPURequest
}

// milliGPUs is the whole of the GPU request, in thousandths.
func (s Size) milliGPUs() int64 { return int64(s.GPU.Count * s.GPU.Share) }

// Room is what a node has free.
type Room struct {
	CPU, Memory int64
	// GPUs holds the thousandths that are free on each device.
	GPUs []int32
}

// Fits says whether the room holds one task. A resource that the size does not need may be overcommitted.
// For GPUs it agrees with GPURequest.Fit, without that function's divisions.
func (r Room) Fits(s Size) bool {
	if (s.CPU > 0 && s.CPU > r.CPU) || (s.Memory > 0 && s.Memory > r.Memory) {
		return false
	}
	missing := s.GPU.Count
	for _, free := range r.GPUs {
		if free >= s.GPU.Share {
			missing--
		}
	}
	return missing <= 0
}

// Devices picks the devices for a size that fits: the first ones that have exactly free thousandths left.
// If free is zero, it picks the fullest ones that hold the size.
func (r Room) Devices(s Size, free int32) (devices []int32) {
	if free == 0 {
		free = resources.WholeGPU
		for _, f := range r.GPUs {
			if f >= s.GPU.Share {
				free = min(free, f)
			}
		}
	}
	for i, f := range r.GPUs {
		if f == free && len(devices) < int(s.GPU.Count) {
			devices = append(devices, int32(i))
		}
	}
	return devices
}

// Less returns what is left once a task is on the devices.
func (r Room) Less(s Size, devices []int32) Room {
	left := Room{CPU: r.CPU - s.CPU, Memory: r.Memory - s.Memory, GPUs: slices.Clone(r.GPUs)}
	for _, d := range devices {
		left.GPUs[d] -= s.GPU.Share
	}
	return left
}

// FreeGPUs sums what is free on the devices, in thousandths.
func (r Room) FreeGPUs() (sum int64) {
	for _, free := range r.GPUs {
		sum += int64(free)
	}
	return sum
}
