package rule

import (
	"cmp"
	"slices"
	"strings"

	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/report"
)

// A diagnosis is a failure's class, and whose doing it was.
type diagnosis struct {
	class string
	fault failure.Fault
}

// lossDiagnoses is by the cause of a loss.
var lossDiagnoses = map[string]diagnosis{
	failure.CauseNodeRemoved:    {class: failure.NodeLost},
	failure.CauseNodeAbsent:     {class: failure.NodeLost},
	failure.CauseNodeNotReady:   {class: failure.NodeLost},
	failure.CausePodVanished:    {class: failure.Backend},
	failure.CauseBackendRetired: {class: failure.Backend, fault: failure.OwnFault},
}

// Failed says whether the attempt has ended other than in success.
func (a *Attempt) Failed() bool { return strings.HasPrefix(a.Outcome.Status, report.Failed) }

// diagnose is what a failed outcome says by itself, before the node's episodes are looked at.
func (o Outcome) diagnose() diagnosis {
	if d, isLoss := lossDiagnoses[o.Cause]; isLoss {
		return d
	}
	class, fault := failure.Recognize(o.Status, cmp.Or(o.Reason, o.reasonFromMessage()))
	return diagnosis{class, fault}
}

// reasonFromMessage is for OSMO's operator, which gives one status to several causes and sends no reason.
func (o Outcome) reasonFromMessage() string {
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(o.Message, p) })
	}
	evicted := o.Status == report.FailedEvicted
	switch {
	case evicted && says(report.OOMKilled):
		return report.OOMKilled
	case evicted && report.BlamesStorageLimit(o.Message):
		return report.StorageLimitExceeded
	case o.Status != report.FailedBackendError:
		return ""
	case says(report.ConfigError):
		return report.ConfigError
	case says("node no longer exists"):
		return report.NodeGone
	case says("node shutdown"):
		return report.NodeShutdown
	case says("TerminationByKubelet"):
		return report.NodePressure
	case says("Pod disrupted", report.EvictedByAPI, report.EvictedByTaint):
		return report.EvictedByAPI
	}
	return ""
}
