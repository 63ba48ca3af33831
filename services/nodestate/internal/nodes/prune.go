package nodes

import (
	"time"

	"example.com/muster/services/internal/server/inventory"
	"example.com/muster/services/internal/server/owner"
)

// Sweeps say which rows about nodes are pruned.
func Sweeps(keepHistory time.Duration) []owner.Sweep {
	return []owner.Sweep{
		{Table: "nodes", Expired: "NOT present AND cordon IS NULL AND last_received_at < cutoff"},
		// The removal that ended a node stays as long as the node's row.
		{Table: "removals", Expired: `
			recorded_at < cutoff AND NOT EXISTS (
				SELECT FROM nodestate.nodes n
				WHERE (n.backend, n.hostname) = (t.backend, t.hostname) AND n.removed_at <= t.removed_at)`},
		{Table: "history", Keep: keepHistory, Expired: "recorded_at < cutoff"},
		// The phase that a node was in at the cutoff stays, unless that is its removal.
		{Table: "phases", Keep: keepHistory, Expired: `
			recorded_at < cutoff AND began_at < cutoff AND (removed OR EXISTS (
				SELECT FROM nodestate.phases later
				WHERE (later.backend, later.hostname) = (t.backend, t.hostname) AND later.began_at < cutoff
					AND (later.began_at, later.received_at) > (t.began_at, t.received_at)))`},
		// The cordon that a node had at the cutoff stays.
		{Table: "cordon_changes", Keep: keepHistory, Expired: `
			changed_at < cutoff AND (NOT cordoned OR EXISTS (
				SELECT FROM nodestate.cordon_changes later
				WHERE (later.backend, later.hostname) = (t.backend, t.hostname)
					AND later.changed_at > t.changed_at AND later.changed_at < cutoff))`},
		inventory.AbandonedParts,
	}
}
