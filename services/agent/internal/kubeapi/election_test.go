package kubeapi

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
)

func TestLeaseNamesAreValidAndDistinct(t *testing.T) {
	if got := LeaseName("us-east.prod"); got != "muster-agent-us-east.prod" {
		t.Errorf("a valid name became %q", got)
	}
	taken := map[string]bool{}
	for _, backend := range []string{"a-b", "a_b", "A-B", "a b", "_", "a.", strings.Repeat("x", 252), strings.Repeat("x", 253)} {
		name := LeaseName(backend)
		if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 || taken[name] {
			t.Errorf("%q became %q, which is taken or invalid: %v", backend, name, faults)
		}
		taken[name] = true
	}
}
