package fleet

// The actions that applying a file can take on a pool, a queue or an application.
const (
	ActionCreated   = "created"
	ActionChanged   = "changed"
	ActionUnchanged = "unchanged"
	ActionDeleted   = "deleted"
)
