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
	FailedCanceled     = "FAILED_CANCELED"
	FailedEvicted      = "FAILED_EVICTED"
	FailedExecTimeout  = "FAILED_EXEC_TIMEOUT"
	FailedImagePull    = "FAILED_IMAGE_PULL"
	FailedPreempted    = "FAILED_PREEMPTED"
	FailedServerError  = "FAILED_SERVER_ERROR"
	FailedStartError   = "FAILED_START_ERROR"
)

// The reasons in a report that decide a class. Where Kubernetes has a word, it is that.
const (
	OOMKilled            = "OOMKilled"
	Deleted              = "Deleted"
	Preempted            = "Preempted"
	DeadlineExceeded     = "DeadlineExceeded"
	ConfigError          = "CreateContainerConfigError"
	NodePressure         = "Evicted"
	StorageLimitExceeded = "StorageLimitExceeded"
	EvictedByAPI         = "EvictionByEvictionAPI"
	EvictedByTaint       = "DeletionByTaintManager"
	WorkerStopped        = "WorkerStopped"
	NodeGone             = "DeletionByPodGC"
	NodeShutdown         = "NodeShutdown"
	NodeRebooted         = "NodeRebooted"
	// Vanished is for a pod or a container that went without anyone seeing how.
	Vanished = "Vanished"
	// Refused is for a pod that its kubelet would not admit.
	Refused = "Refused"
	// SetUpTimeout is for a job's pod that its node took too long to prepare, through no known fault of the job.
	SetUpTimeout = "SetUpTimeout"
	// Terminating is for a live task whose pod is being deleted.
	Terminating = "Terminating"
)

// DisruptionReason is the reason in a report of a pod that is a DisruptionTarget, given what that condition says.
func DisruptionReason(reason, message string) string {
	const byKubelet = "TerminationByKubelet"
	switch {
	case strings.Contains(reason, "Preempt"):
		return Preempted
	case reason == NodeGone, reason == EvictedByTaint:
		return reason
	case reason == byKubelet && strings.Contains(message, "node shutdown"):
		return NodeShutdown
	case reason == byKubelet:
		return NodePressure
	}
	return EvictedByAPI
}

// BlamesStorageLimit says whether a kubelet's words on an eviction put it down to the pod's own
// limit. Kubernetes has no field for that.
func BlamesStorageLimit(message string) bool {
	return strings.Contains(message, "exceeds the total limit") || strings.Contains(message, "exceeds the limit") ||
		strings.Contains(message, "exceeded its local ephemeral storage limit")
}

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
