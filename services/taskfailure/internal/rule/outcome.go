package rule

import (
	"time"

	"example.com/muster/services/internal/model/report"
)

// LostExitCode is OSMO's code for a failure that was the cluster's doing.
const LostExitCode = 3001

// Causes of an outcome.
const (
	Reported       = "reported"
	NodeRemoved    = "node_removed"
	NodeAbsent     = "node_absent"
	NodeNotReady   = "node_not_ready"
	PodVanished    = "pod_vanished"
	BackendRetired = "backend_retired"
)

// A Loss ends an attempt without a report from it.
type Loss struct {
	At    time.Time `json:"at"`
	Cause string    `json:"cause"`
	// Node is empty if the loss has nothing to do with the node.
	Node    string `json:"node,omitempty"`
	Message string `json:"message"`
}

// An Outcome is where an attempt stands.
type Outcome struct {
	Status     string    `json:"status"`
	ExitCode   int32     `json:"exit_code"`
	Message    string    `json:"message,omitempty"`
	Cause      string    `json:"cause"`
	Reason     string    `json:"reason,omitempty"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
}

// sameVerdict ignores the differences that would not change what a reader does about an attempt.
func (o Outcome) sameVerdict(other Outcome) bool {
	return o.Status == other.Status && o.ExitCode == other.ExitCode && o.Cause == other.Cause
}

// Earlier returns the earlier of two losses, either of which may be nil. A tie goes to the first.
func Earlier(a, b *Loss) *Loss {
	if a == nil || (b != nil && b.At.Before(a.At)) {
		return b
	}
	return a
}

// outcomeWith weighs the evidence against a loss. Success always stands. A failure after the loss
// is the loss's doing, as when the node's shutdown killed the container.
func (a *Attempt) outcomeWith(loss *Loss) Outcome {
	switch f := a.Finish; {
	case f != nil && (loss == nil || f.Status == report.Completed || !a.finishedAt().After(loss.At)):
		return Outcome{Status: f.Status, ExitCode: f.ExitCode, Message: f.Message, Cause: Reported, Reason: f.Reason, FinishedAt: a.finishedAt()}
	case loss != nil:
		return Outcome{Status: report.FailedBackendError, ExitCode: LostExitCode, Message: loss.Message, Cause: loss.Cause, FinishedAt: loss.At}
	}
	return Outcome{Status: a.Progress.Status, ExitCode: noExitCode, Message: a.Progress.Message, Cause: Reported, Reason: a.Progress.Reason}
}

// finishedAt is the pod's own time, unless it has none or has forgotten that it ever ran.
func (a *Attempt) finishedAt() time.Time {
	if at := a.Finish.FinishedAt; !at.IsZero() && !at.Before(a.RanAt) {
		return at
	}
	return a.Finish.Time
}

// Confirm accepts a loss, which may be nil, once no report that could refute it is still unread.
func (a *Attempt) Confirm(loss *Loss) {
	if loss = Earlier(a.Loss, loss); a.outcomeWith(loss) != a.outcomeWith(a.Loss) {
		a.Loss = loss
	}
}

// Reappear takes back the loss of a pod that was thought to have vanished before an inventory that has it.
func (a *Attempt) Reappear(takenAt time.Time) {
	if a.Loss != nil && a.Loss.Cause == PodVanished && a.Loss.At.Before(takenAt) {
		a.Loss = nil
	}
}

// Settle brings the outcome up to date with the evidence. Suspected, which may be nil, is a loss
// that has yet to be confirmed; Settle says whether it would change the outcome. If so, no finish
// is announced meanwhile, since it would only have to be corrected.
func (a *Attempt) Settle(suspected *Loss) (inDoubt bool) {
	outcome := a.outcomeWith(a.Loss)
	inDoubt = outcome != a.outcomeWith(Earlier(a.Loss, suspected))
	// A loss stops being one that can be left standing when an earlier report names another node.
	canWait := a.Outcome.Cause == Reported || a.Loss != nil
	if !inDoubt || !report.IsFinished(outcome.Status) || !canWait {
		a.Outcome = outcome
	}
	return inDoubt
}
