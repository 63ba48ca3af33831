package rule

import (
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/timeline"
)

// FaultClass is the class of a node's episode as a failure in its own right. It is empty unless that is a fault.
func FaultClass(e timeline.Episode) string {
	switch {
	case e.Kind != timeline.Fault || e.Withdrawn:
		return ""
	case e.DownAt.IsZero():
		return failure.GPUFault
	}
	return failure.NodeLost
}
