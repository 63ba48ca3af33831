// Package placement chooses a node and its GPUs for a task, so as to strand the fewest GPUs.
// It knows nothing of jobs, Kafka or SQL.
package placement

import "slices"

// Whole is one GPU, in the thousandths that shares are counted in.
const Whole = 1000

// A Size is what a task needs of the resources that placement weighs.
type Size struct {
	CPU, Memory int64
	// It needs Share of each of GPUs devices. Share is Whole unless GPUs is 1.
	GPUs, Share int32
}

// Room is what a node has free.
type Room struct {
	CPU, Memory int64
	// GPUs holds what is free of each device.
	GPUs []int32
}

// Fits says whether the room has enough. It asks nothing of a resource that the size does not need,
// which may be overcommitted.
func (r Room) Fits(s Size) bool {
	if (s.CPU > 0 && s.CPU > r.CPU) || (s.Memory > 0 && s.Memory > r.Memory) {
		return false
	}
	missing := s.GPUs
	for _, free := range r.GPUs {
		if free >= s.Share {
			missing--
		}
	}
	return missing <= 0
}

// Devices picks the first devices that have exactly free left, or with a free of zero the fullest
// that hold the size. The size must fit.
func (r Room) Devices(s Size, free int32) (devices []int32) {
	if free == 0 {
		free = Whole
		for _, f := range r.GPUs {
			if f >= s.Share {
				free = min(free, f)
			}
		}
	}
	for i, f := range r.GPUs {
		if f == free && len(devices) < int(s.GPUs) {
			devices = append(devices, int32(i))
		}
	}
	return devices
}

// Less returns what is left once a task is on the devices.
func (r Room) Less(s Size, devices []int32) Room {
	left := Room{r.CPU - s.CPU, r.Memory - s.Memory, slices.Clone(r.GPUs)}
	for _, d := range devices {
		left.GPUs[d] -= s.Share
	}
	return left
}

// FreeGPUs is in thousandths.
func (r Room) FreeGPUs() (sum int64) {
	for _, free := range r.GPUs {
		sum += int64(free)
	}
	return sum
}
