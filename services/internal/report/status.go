package report

import "strings"

// Task statuses. Any other that starts with Failed is valid too.
const (
	Scheduling         = "SCHEDULING"
	Initializing       = "INITIALIZING"
	Running            = "RUNNING"
	Completed          = "COMPLETED"
	Failed             = "FAILED"
	FailedBackendError = "FAILED_BACKEND_ERROR"
)

const finishedRank = 4

// Rank is a status's place in an attempt's life, or zero if it is not a status.
func Rank(status string) int {
	switch {
	case status == Scheduling:
		return 1
	case status == Initializing:
		return 2
	case status == Running:
		return 3
	case status == Completed, strings.HasPrefix(status, Failed):
		return finishedRank
	}
	return 0
}

// IsFinished says whether the status ends an attempt.
func IsFinished(status string) bool { return Rank(status) == finishedRank }
