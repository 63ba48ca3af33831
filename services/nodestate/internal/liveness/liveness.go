// Package liveness keeps the backends, and tracks which backends and gateways are in contact. From that
// it answers how long a node has been absent or unready, counting only the time in which Muster was listening.
package liveness

import (
	"context"
	"log/slog"
	"time"

	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/liveness/rule"
)

// A Server moves backends online and offline, and handles the RPCs about backends and timers.
type Server struct {
	DB    *database.DB
	Log   *slog.Logger
	Clock rule.Clock
	// CatchUp returns once everything that node-state's topics held at its call is in the tables.
	CatchUp func(context.Context) error
	// Heard is raised when a contact or a gateway's heartbeat has been stored.
	Heard loop.Signal
}

// Sweeps say which rows about backends and gateways are pruned.
func Sweeps(keepHistory time.Duration) []owner.Sweep {
	return []owner.Sweep{
		{Table: "offline_periods", Keep: keepHistory, Expired: "ended_at < cutoff"},
		{Table: "gateways", Keep: 24 * time.Hour, Expired: "last_seen_at < cutoff"},
	}
}
