package failure

import (
	"fmt"

	musterv1 "example.com/muster/proto/muster/v1"
)

// Summary describes an incident in a few words, such as "2 nodes lost, 16 tasks failed".
func Summary(i *musterv1.Incident) string {
	lost := counted(i.GetLostNodeCount(), "node") + " lost"
	failed := counted(i.GetTaskCount(), "task") + " failed"
	degraded := i.GetNodeCount() - i.GetLostNodeCount()
	switch {
	case i.GetTaskCount() == 0 && i.GetLostNodeCount() == 0:
		return counted(degraded, "node") + " lost GPUs"
	case i.GetTaskCount() == 0 && degraded > 0:
		return lost + ", " + counted(degraded, "other node") + " lost GPUs"
	case i.GetTaskCount() == 0:
		return lost
	case i.GetLostNodeCount() > 0:
		return lost + ", " + failed
	case i.GetNodeCount() > 0:
		return failed + " on " + counted(i.GetNodeCount(), "node")
	}
	return failed
}

func counted(n int32, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
