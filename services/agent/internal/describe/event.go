package describe

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	operatorpb "example.com/muster/proto/operator"
)

// An Event is a Kubernetes Event about a pod.
type Event struct {
	Pod types.UID
	At  time.Time
	// Explains is for one that says why a pod's containers have yet to be created. Its status never does.
	Explains bool
	packed   string
}

// TrimEvent describes an event, as of the last time that it happened.
func TrimEvent(event *corev1.Event) Event {
	at := cmp.Or(event.LastTimestamp.Time, event.EventTime.Time, event.CreationTimestamp.Time)
	if event.Series != nil {
		at = cmp.Or(event.Series.LastObservedTime.Time, at)
	}
	return Event{
		Pod: event.InvolvedObject.UID, At: at,
		Explains: event.Reason == "Pulling" || (event.Type == corev1.EventTypeWarning && event.Reason != "FailedScheduling"),
		packed: pack(&operatorpb.PodEventBody{
			PodName: text(event.InvolvedObject.Name), Reason: text(event.Reason), Message: text(event.Message), Timestamp: timestamp(at),
		}),
	}
}

// Report describes the event as one of an attempt's.
func (e Event) Report(attempt Attempt) *operatorpb.PodEventBody {
	body := unpack(e.packed, &operatorpb.PodEventBody{})
	body.Attempt = attempt.Ref()
	return body
}
