package resources

import (
	"maps"
	"slices"
	"testing"
)

func TestParse(t *testing.T) {
	for _, text := range []string{"0", "0Ki", "95", "7910m", "1k", "1056763904Ki", "1.5Gi", ".5", "1e3", "7Ei"} {
		if _, ok := Parse(text); !ok {
			t.Errorf("%q was refused", text)
		}
	}
	for _, text := range []string{
		"", " 1", "Ki", "m", "+", ".", "12GB", "-1", "NaN", "8Ei", "1e19", "9223372036854775808", "1e999999999", "1e-999999999",
	} {
		if q, ok := Parse(text); ok {
			t.Errorf("%q was read as %s", text, q.String())
		}
	}
}

func TestFreeStopsAtZeroAndSkipsWhatIsInvalid(t *testing.T) {
	free, over := Free(
		map[string]string{"cpu": "8", "gpu": "6", "pods": "110", "memory": "12GB", "disk": "1Gi"},
		map[string]string{"cpu": "2500m", "gpu": "8", "memory": "1Gi", "disk": "lots", "mig": "1", "rdma": "0"})
	if want := map[string]string{"cpu": "5500m", "gpu": "0", "pods": "110"}; !maps.Equal(free, want) {
		t.Errorf("free is %v, want %v", free, want)
	}
	if want := []string{"gpu", "mig"}; !slices.Equal(over, want) {
		t.Errorf("overcommitted is %v, want %v", over, want)
	}
}

func TestInvalidNamesEachResourceOnce(t *testing.T) {
	got := Invalid(quantities{Memory: "12GB", CPU: "4", Pods: "-1"}, nil, quantities{Memory: "lots", CPU: ""})
	expect(t, "invalid", got, []string{CPU, Memory, Pods})
}

func FuzzParse(f *testing.F) {
	f.Add("1.5Gi")
	f.Add("1e99")
	f.Fuzz(func(t *testing.T, text string) {
		if q, ok := Parse(text); ok && (q.Sign() < 0 || q.AsApproximateFloat64() > 1e19) {
			t.Errorf("%q was read as %s", text, q.String())
		}
	})
}
