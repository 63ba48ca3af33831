package rule

import (
	"time"

	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/report"
)

// LostExitCode is OSMO's code for a failure that was the cluster's doing.
const LostExitCode = 3001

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

// sameResult ignores the differences that would not change what a reader does about an attempt.
func (o Outcome) sameResult(other Outcome) bool {
	return o.Status == other.Status && o.ExitCode == other.ExitCode && o.Cause == other.Cause
}

// Earlier returns the earlier of two losses, either of which may be nil. A tie goes to the first.
func Earlier(a, b *Loss) *Loss {
	if a == nil || (b != nil && b.At.Before(a.At)) {
		return b
	}
	return a
}

// outcomeWith is the outcome if the attempt has the loss, which may be nil. Success always stands.
// A failure after the loss is the loss's doing, as when the node's shutdown killed the container.
func (a *Attempt) outcomeWith(loss *Loss) Outcome {
	finish := a.Finish
	switch {
	case finish != nil && (loss == nil || finish.Status == report.Completed || !a.finishedAt().After(loss.At)):
		return Outcome{
			Status:     finish.Status,
			ExitCode:   finish.ExitCode,
			Message:    finish.Message,
			Cause:      failure.CauseReported,
			Reason:     finish.Reason,
			FinishedAt: a.finishedAt(),
		}
	case loss != nil:
		return Outcome{
			Status:     report.FailedBackendError,
			ExitCode:   LostExitCode,
			Message:    loss.Message,
			Cause:      loss.Cause,
			FinishedAt: loss.At,
		}
	}
	return Outcome{
		Status:   a.Progress.Status,
		ExitCode: noExitCode,
		Message:  a.Progress.Message,
		Cause:    failure.CauseReported,
		Reason:   a.Progress.Reason,
	}
}

// finishedAt is the pod's own time, unless it has none or has forgotten that it ever ran.
func (a *Attempt) finishedAt() time.Time {
	if at := a.Finish.FinishedAt; !at.IsZero() && !at.Before(a.PodStartedAt) {
		return at
	}
	return a.Finish.Time
}

// Confirm accepts a loss, which may be nil, once no report that could refute it is still unread.
func (a *Attempt) Confirm(loss *Loss) {
	loss = Earlier(a.Loss, loss)
	if a.outcomeWith(loss) != a.outcomeWith(a.Loss) {
		a.Loss = loss
	}
}

// Reappear takes back the loss of a pod that was thought to have vanished before an inventory that has it.
func (a *Attempt) Reappear(takenAt time.Time) {
	if a.Loss != nil && a.Loss.Cause == failure.CausePodVanished && a.Loss.At.Before(takenAt) {
		a.Loss = nil
	}
}

// UpdateOutcome brings the outcome up to date with the evidence. It is given a loss that has yet to be
// confirmed, or nil, and says whether that would change the outcome. While such a loss is pending, a
// reported finish is held back, since it would only have to be corrected.
func (a *Attempt) UpdateOutcome(unconfirmed *Loss) (lossPending bool) {
	outcome := a.outcomeWith(a.Loss)
	lossPending = outcome != a.outcomeWith(Earlier(a.Loss, unconfirmed))
	// An earlier report that names another node drops the loss. The outcome that told of it cannot be left to stand.
	lossDropped := a.Outcome.Cause != failure.CauseReported && a.Loss == nil
	if !lossPending || !report.IsFinished(outcome.Status) || lossDropped {
		a.Outcome = outcome
	}
	return lossPending
}
