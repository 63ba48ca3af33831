package host

import (
	"fmt"
	"testing"
)

func TestGPUsAreOfferedIfWholeAndVisible(t *testing.T) {
	const listing = "0, GPU-aa, 81559, 580.95.05, Disabled, NVIDIA H100 80GB HBM3\r\n" +
		"1, GPU-bb, 81559, 580.95.05, Enabled, NVIDIA H100 80GB HBM3\n\n2, GPU-cc, 15360, 580.95.05, [N/A], Tesla T4, passive\n"
	for visible, want := range map[string]string{"unset": "2 ", "": " ", "0,1": "1 NVIDIA-H100-80GB-HBM3", "GPU-c": "1 Tesla-T4-passive"} {
		var h Host
		err := h.readGPUs(listing, visible, visible != "unset")
		got := fmt.Sprint(h.Resources()["nvidia.com/gpu"], " ", h.Labels()["nvidia.com/gpu.product"])
		if err != nil || got != want {
			t.Errorf("with CUDA_VISIBLE_DEVICES %q: got %q, %v; want %q", visible, got, err, want)
		}
	}
	if err := new(Host).readGPUs("Failed to initialize NVML", "", false); err == nil {
		t.Error("a complaint was taken for no GPUs")
	}
}
