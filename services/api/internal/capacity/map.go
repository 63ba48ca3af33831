package capacity

import (
	"iter"
	"math"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/resources"
)

// unknownUse stands in the map for a node whose use of GPUs is not known.
const unknownUse = -1

// Map lays out nodes, by backend.
func Map(nodes iter.Seq[*Node]) []*musterv1.NodeMap {
	var backends []*backendMap
	for n := range nodes {
		if len(backends) == 0 || backends[len(backends)-1].Backend != n.Backend {
			backends = append(backends, &backendMap{NodeMap: &musterv1.NodeMap{Backend: n.Backend}})
		}
		backends[len(backends)-1].add(n)
	}
	return xslices.Map(backends, (*backendMap).finish)
}

type backendMap struct {
	*musterv1.NodeMap
	stateInitials []byte
	states        gpuStates
	hasFractions  bool
}

func (m *backendMap) add(n *Node) {
	m.states.add(n)
	m.stateInitials = append(m.stateInitials, n.State[0])
	m.Hostnames = append(m.Hostnames, n.Hostname)

	allocatable, used := n.layout.Allocatable.InUnits(), float64(unknownUse)
	usedDevices := int32(unknownUse)
	if n.gpusKnown {
		used, usedDevices = n.requestedGPUs.InUnits(), devices(n.requestedGPUs)
	}
	m.hasFractions = m.hasFractions || allocatable != math.Ceil(allocatable) || used != math.Ceil(used)
	m.Gpus = append(m.Gpus, devices(n.layout.Allocatable))
	m.GpusUsed = append(m.GpusUsed, usedDevices)
	m.ExactGpus = append(m.ExactGpus, sixPlaces(allocatable))
	m.ExactGpusUsed = append(m.ExactGpusUsed, sixPlaces(used))
}

func (m *backendMap) finish() *musterv1.NodeMap {
	if !m.hasFractions {
		m.ExactGpus, m.ExactGpusUsed = nil, nil
	}
	m.States = string(m.stateInitials)
	m.FreeGpus = m.states.free.InUnits()
	return m.NodeMap
}

// devices is the fewest whole GPUs that hold so many.
func devices(gpus resources.GPUCount) int32 { return int32(min(gpus.Devices(), math.MaxInt32)) }

// sixPlaces keeps a seventh of a GPU from taking 17 digits for each node.
func sixPlaces(gpus float64) float64 { return math.Round(gpus*1e6) / 1e6 }
