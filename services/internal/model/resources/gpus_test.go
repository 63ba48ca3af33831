package resources

import (
	"fmt"
	"math"
	"slices"
	"testing"
)

type quantities = map[string]string

func TestWhichResourcesAreGPUs(t *testing.T) {
	type kinds struct{ Whole, Slice, Uses bool }
	for name, want := range map[string]kinds{
		NvidiaGPU:                {Whole: true, Uses: true},
		AMDGPU:                   {Whole: true, Uses: true},
		"nvidia.com/mig-1g.10gb": {Slice: true, Uses: true},
		"nvidia.com/gpu.shared":  {Uses: true},
		"gpu.intel.com/i915":     {Uses: true},
		"nvidia.com/rdma":        {},
		CPU:                      {},
	} {
		expect(t, name, kinds{IsGPU(name), IsMIGSlice(name), UsesGPU(name)}, want)
	}
}

func TestGPUResourceOf(t *testing.T) {
	expect(t, "no GPUs", GPUResourceOf(quantities{CPU: "4"}), NvidiaGPU)
	expect(t, "none of the first make", GPUResourceOf(quantities{NvidiaGPU: "0", AMDGPU: "4"}), AMDGPU)
	expect(t, "a make with none left", GPUResourceOf(quantities{AMDGPU: "0"}), AMDGPU)
	expect(t, "both makes", GPUResourceOf(quantities{NvidiaGPU: "1", AMDGPU: "4"}), NvidiaGPU)
}

func TestGPUsIn(t *testing.T) {
	for _, c := range []struct {
		quantities quantities
		gpus       MilliGPUs
		readable   bool
	}{
		{nil, 0, true},
		{quantities{NvidiaGPU: "250m", AMDGPU: "2"}, 2250, true},
		{quantities{"nvidia.com/mig-1g.10gb": "7", CPU: "lots"}, 0, true},
		{quantities{NvidiaGPU: "8", AMDGPU: "lots"}, 0, false},
		{quantities{NvidiaGPU: "1000000"}, 1_000_000_000, true},
		{quantities{NvidiaGPU: "1000001"}, 0, false},
	} {
		gpus, readable := GPUsIn(c.quantities)
		expect(t, fmt.Sprint(c.quantities), []any{gpus, readable}, []any{c.gpus, c.readable})
	}
}

func TestWithheldGPUs(t *testing.T) {
	for _, c := range []struct {
		capacity, allocatable string
		want                  MilliGPUs
	}{{"8", "6", 2000}, {"8", "8", 0}, {"4", "8", 0}, {"8", "lots", 0}, {"lots", "6", 0}} {
		got := WithheldGPUs(quantities{NvidiaGPU: c.capacity}, quantities{NvidiaGPU: c.allocatable})
		expect(t, c.capacity+" less "+c.allocatable, got, c.want)
	}
	expect(t, "another make does not make up for it", WithheldGPUs(quantities{NvidiaGPU: "8"}, quantities{NvidiaGPU: "6", AMDGPU: "2"}), 2000)
	expect(t, "another make is unreadable", WithheldGPUs(quantities{NvidiaGPU: "8"}, quantities{NvidiaGPU: "6", AMDGPU: "x"}), 2000)
	expect(t, "none is offered", WithheldGPUs(quantities{AMDGPU: "8"}, nil), 8000)
}

func TestMilliGPUs(t *testing.T) {
	expect(t, "units", MilliGPUs(2250).InUnits(), 2.25)
	for gpus, want := range map[MilliGPUs]int64{0: 0, 1: 1, 1000: 1, 1001: 2, math.MaxInt64: math.MaxInt64/1000 + 1} {
		expect(t, fmt.Sprint("devices for ", gpus), gpus.Devices(), want)
	}
}

func TestAShareNeverSpansDevices(t *testing.T) {
	empty := slices.Repeat([]int32{WholeGPU}, 8)
	partlyUsed := []int32{1000, 1000, 1000, 700, 400, 0, -600}
	for _, c := range []struct {
		amount                int64
		request               GPURequest
		onEmpty, onPartlyUsed int64
	}{
		{250, GPURequest{Count: 1, Share: 250}, 32, 15},
		{600, GPURequest{Count: 1, Share: 600}, 8, 4},
		{1000, GPURequest{Count: 1, Share: 1000}, 8, 3},
		{3000, GPURequest{Count: 3, Share: 1000}, 2, 1},
		{4000, GPURequest{Count: 4, Share: 1000}, 2, 0},
	} {
		request := GPURequestOf(c.amount)
		expect(t, fmt.Sprint("the request for ", c.amount), request, c.request)
		expect(t, fmt.Sprint(c.amount, " on an empty node"), request.Fit(empty), c.onEmpty)
		expect(t, fmt.Sprint(c.amount, " on a partly used node"), request.Fit(partlyUsed), c.onPartlyUsed)
	}
}
