package resources

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s: (-want +got)\n%s", what, diff)
	}
}

func TestAmount(t *testing.T) {
	const refused = -1
	orRefused := func(amount int64, ok bool) int64 {
		if !ok {
			return refused
		}
		return amount
	}
	for _, c := range []struct {
		resource, text string
		amount, large  int64
	}{
		{CPU, "2", 2000, 2000},
		{CPU, "1u", 1, 1},
		{NvidiaGPU, "0.6", 600, 600},
		{AMDGPU, "8", 8000, 8000},
		{"nvidia.com/mig-1g.10gb", "7", 7, 7},
		{Memory, "1500m", 2, 2},
		{Memory, "1Pi", 1 << 50, 1 << 50},
		{EphemeralStorage, "2Pi", refused, 2 << 50},
		{CPU, "1Pi", refused, 1000 << 50},
		{CPU, "1Ei", refused, refused},
		{Memory, "12GB", refused, refused},
		{Pods, "-1", refused, refused},
	} {
		what := c.resource + "=" + c.text
		expect(t, "Amount of "+what, orRefused(Amount(c.resource, c.text)), c.amount)
		expect(t, "LargeAmount of "+what, orRefused(LargeAmount(c.resource, c.text)), c.large)
	}
}

func TestAmountsAddUpAndCancelOut(t *testing.T) {
	sum := AmountsOf(map[string]string{Memory: "1Ki", CPU: "500m", Pods: "lots"})
	expect(t, "what is readable", sum, Amounts{CPU: 500, Memory: 1024})

	sum.Add(Amounts{CPU: 1000, NvidiaGPU: 250}, 2)
	expect(t, "in units", sum.InUnits(), map[string]float64{CPU: 2.5, Memory: 1024, NvidiaGPU: 0.5})
	expect(t, "names", sum.Names(), []string{CPU, Memory, NvidiaGPU})

	sum.Add(Amounts{CPU: 500, NvidiaGPU: 500}, -1)
	expect(t, "after subtracting", sum, Amounts{CPU: 2000, Memory: 1024})
}
