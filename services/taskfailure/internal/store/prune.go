package store

import (
	"time"

	"example.com/muster/services/internal/server/inventory"
	"example.com/muster/services/internal/server/owner"
)

// Sweeps say what is pruned. Incidents, and what they are made of, are kept as history.
func Sweeps(keepHistory time.Duration) []owner.Sweep {
	return []owner.Sweep{
		// A revision is the time of the last change, which for a loss can be long after the last report.
		{Table: "attempts", Expired: "finished_at IS NOT NULL AND last_received_at < cutoff AND revision < extract(epoch FROM cutoff) * 1e6"},
		{Table: "removals", Expired: "received_at < cutoff"},
		{Table: "events", Expired: "received_at < cutoff"},
		inventory.AbandonedParts,
		{Table: "incidents", Expired: "updated_at < cutoff", Keep: keepHistory},
		{Table: "failures", Expired: `recorded_at < cutoff AND NOT EXISTS (SELECT FROM taskfailure.incidents i WHERE i.id = t.incident_id)
			AND NOT EXISTS (SELECT FROM taskfailure.attempts a WHERE (a.backend, a.task_uuid, a.retry_id) = (t.backend, t.task_uuid, t.retry_id))`},
		{Table: "episodes", Expired: "recorded_at < cutoff", Keep: keepHistory},
		{Table: "told", Expired: "told_at < cutoff AND NOT EXISTS (SELECT FROM taskfailure.incidents i WHERE i.id = t.incident_id)"},
		{Table: "deliveries", Expired: "state <> 'pending' AND due_at < cutoff"},
		{Table: "flags", Expired: "quarantine NOT IN ('pending', 'cordoned') AND coalesce(cleared_at, flagged_at) < cutoff"},
		{Table: "silences", Expired: "ends_at < cutoff", Keep: keepHistory},
	}
}
