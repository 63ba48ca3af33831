package appspec

// An application's states. Ready is a copy's too.
const (
	Deleting = "deleting"
	Stalled  = "stalled"
	Changing = "changing"
	Degraded = "degraded"
	Ready    = "ready"
)
