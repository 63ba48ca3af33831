package failure

// A task's cause says how Muster knows of its outcome. All but the first are losses, which task-failure infers.
const (
	CauseReported       = "reported"
	CauseNodeRemoved    = "node_removed"
	CauseNodeAbsent     = "node_absent"
	CauseNodeNotReady   = "node_not_ready"
	CausePodVanished    = "pod_vanished"
	CauseBackendRetired = "backend_retired"
)
