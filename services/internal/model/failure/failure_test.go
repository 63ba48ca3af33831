package failure

import (
	"testing"

	musterv1 "example.com/muster/proto/muster/v1"
)

func TestNoReasonOrStatusIsListedByTwoClasses(t *testing.T) {
	for _, c := range Classes {
		for reason := range c.Reasons {
			if got, _ := Recognize("", reason); got != c.Name {
				t.Errorf("both %s and %s list the reason %s", got, c.Name, reason)
			}
		}
		for status := range c.Statuses {
			if got, _ := Recognize(status, ""); got != c.Name {
				t.Errorf("both %s and %s list the status %s", got, c.Name, status)
			}
		}
	}
}

func TestSummary(t *testing.T) {
	for want, incident := range map[string]*musterv1.Incident{
		"1 node lost":                          {NodeCount: 1, LostNodeCount: 1},
		"2 nodes lost GPUs":                    {NodeCount: 2},
		"1 node lost, 2 other nodes lost GPUs": {NodeCount: 3, LostNodeCount: 1},
		"2 nodes lost, 16 tasks failed":        {NodeCount: 2, LostNodeCount: 2, TaskCount: 16},
		"3 tasks failed on 1 node":             {NodeCount: 1, TaskCount: 3},
		"1 task failed":                        {TaskCount: 1},
	} {
		if got := Summary(incident); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
