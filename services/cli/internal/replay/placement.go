package replay

import (
	"slices"
	"strings"

	"example.com/muster/services/internal/model/resources"
)

// A host is a node while a trace plays.
type host struct {
	*machine
	sized      bool // it comes from a node list; a fault trace gives no sizes
	openFaults int
	cpuUsed    int64
	memoryUsed int64
	gpuUsed    []int64        // thousandths, per device
	pods       map[*pod][]int // the devices that each pod holds
}

func newHost(m *machine, sized bool) *host {
	return &host{machine: m, sized: sized, gpuUsed: make([]int64, m.gpus), pods: map[*pod][]int{}}
}

// firstFit puts p on the first host that has room for it, and returns nil if none has.
func firstFit(hosts []*host, p *pod) *host {
	for _, h := range hosts {
		if devices, ok := h.roomFor(p); ok {
			h.pods[p] = devices
			h.charge(p, 1)
			return h
		}
	}
	return nil
}

// roomFor picks devices for p. A fraction must fit on one device: the remains of two don't add up.
func (h *host) roomFor(p *pod) (devices []int, ok bool) {
	if !h.sized || h.openFaults > 0 || h.cpuUsed+p.cpuMilli > h.cpuMilli || h.memoryUsed+p.memoryMiB > h.memoryMiB {
		return nil, false
	}
	if len(p.models) > 0 && !slices.ContainsFunc(p.models, func(model string) bool { return strings.EqualFold(model, h.model) }) {
		return nil, false
	}
	for device, used := range h.gpuUsed {
		if int64(len(devices)) < p.gpus && used+p.gpuMilli <= resources.WholeGPU {
			devices = append(devices, device)
		}
	}
	return devices, int64(len(devices)) == p.gpus
}

// release frees what p holds, and says whether it was still here.
func (h *host) release(p *pod) bool {
	_, here := h.pods[p]
	if here {
		h.charge(p, -1)
		delete(h.pods, p)
	}
	return here
}

func (h *host) charge(p *pod, sign int64) {
	h.cpuUsed += sign * p.cpuMilli
	h.memoryUsed += sign * p.memoryMiB
	for _, device := range h.pods[p] {
		h.gpuUsed[device] += sign * p.gpuMilli
	}
}
