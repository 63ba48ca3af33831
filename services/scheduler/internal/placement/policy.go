package placement

import (
	"math"

	"example.com/muster/services/internal/model/resources"
)

// A Policy returns the cost of putting a task in a room that it fits. It also says which devices to
// use, by the thousandths that are free on them. The room's devices are sorted, the fullest first.
type Policy func(room Room, size Size, demand Demand) (cost float64, free int32)

// BestFit leaves the least CPU and GPU on the node, measured against 128 cores and 8 GPUs, in whole percent.
func BestFit(room Room, size Size, _ Demand) (cost float64, free int32) {
	cpu := float64(room.CPU-size.CPU) / 128_000
	gpus := float64(room.FreeGPUs()-size.milliGPUs()) / (8 * resources.WholeGPU)
	return -math.Floor(100 * (1 - (cpu+gpus)/2)), 0
}

// tieBreak breaks ties towards the node with the fewest free GPUs, which keeps empty nodes empty.
const tieBreak = 0.001

// LeastStranded adds the least to the GPU capacity that a typical task could not use. The idea is
// Weng et al.'s fragmentation gradient descent (USENIX ATC 2023). Where they ask whether one more
// task fits, this also counts the GPUs for which the node will have no CPU or memory left.
func LeastStranded(room Room, size Size, demand Demand) (cost float64, free int32) {
	left := Room{CPU: room.CPU - size.CPU, Memory: room.Memory - size.Memory, GPUs: room.GPUs}
	after := math.Inf(1)
	if size.GPU.Count == 0 {
		after = demand.stranded(left)
	}
	var few [16]int32
	for i, f := range room.GPUs {
		if size.GPU.Count == 0 || f < size.GPU.Share || (i > 0 && f == room.GPUs[i-1]) {
			continue
		}
		left.GPUs = append(few[:0], room.GPUs...)
		for d := i; d < i+int(size.GPU.Count); d++ {
			left.GPUs[d] -= size.GPU.Share
		}
		if s := demand.stranded(left); s < after {
			after = s
			free = f
		}
	}
	return after - demand.stranded(room) + tieBreak*float64(room.FreeGPUs())/resources.WholeGPU, free
}

// stranded is the free GPU capacity, in thousandths, that tasks of a kind drawn from the demand could not use.
func (d Demand) stranded(room Room) (sum float64) {
	free := float64(room.FreeGPUs())
	if free == 0 {
		return 0
	}
	for i := range d.typical {
		t := &d.typical[i]
		sum += t.weight * free
		if t.bit&d.admits != 0 {
			sum -= t.weight * room.usableBy(t.Size)
		}
	}
	return sum
}

// usableBy is the GPU capacity that the room offers tasks of one size.
func (r Room) usableBy(s Size) float64 {
	var capacity, devices int32
	for _, free := range r.GPUs {
		if free >= s.GPU.Share {
			capacity += free
			devices++
		}
	}
	tasks := math.Inf(1)
	if s.CPU > 0 {
		tasks = float64(r.CPU) / float64(s.CPU)
	}
	if s.Memory > 0 {
		tasks = min(tasks, float64(r.Memory)/float64(s.Memory))
	}
	if devices < s.GPU.Count || tasks < 1 {
		return 0
	}
	return min(float64(capacity), tasks*float64(s.milliGPUs()))
}
