// Package quarantine flags the nodes that keep failing, and can cordon a few of them in each backend.
//
// A flag's column quarantine says where it stands:
//
//	(empty)   quarantine was off when the node was flagged
//	capped    the node waits for a place under the backend's cap
//	pending   it has a place, and is yet to be cordoned
//	cordoned  Muster has cordoned it
//	skipped   it was gone, or already cordoned
//	lifted    a person has taken Muster's cordon away
package quarantine

import (
	"context"
	"log/slog"
	"time"

	"github.com/spf13/pflag"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/quarantine/rule"
)

// Caller is the name under which Muster cordons a flagged node.
const Caller = "muster:quarantine"

// Settings say when a node is flagged, and how many may be cordoned.
type Settings struct {
	rule.Thresholds
	Enabled bool
	// MaxNodes is for each backend.
	MaxNodes int
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	const most = 1_000_000
	settings.Duration(flags, &s.Within, "flag-within", settings.Day, "how far back a node's failures count towards flagging it")
	settings.Int(flags, &s.Dropouts, "flag-dropouts", 3, 1, most, "flag a node that has this many faults")
	settings.Int(flags, &s.Workflows, "flag-workflows", 5, 1, most,
		"flag a node that fails this many different workflows with no success in between, if they point at the node")
	flags.BoolVar(&s.Enabled, "quarantine", false, "cordon nodes as they are flagged")
	settings.Int(flags, &s.MaxNodes, "quarantine-max-nodes", 3, 1, most, "most nodes of one backend in quarantine at a time")
}

// A Manager flags and cordons nodes, and serves GetFlags and ClearNodeFlag.
type Manager struct {
	Settings
	// Gather is how long related failures get to arrive before a node is reviewed.
	Gather time.Duration
	// FreshFor is the age after which a failure no longer flags a node.
	FreshFor time.Duration

	Outbox *outbox.Outbox
	Log    *slog.Logger
	// Cordons and Audit are both node-state.
	Cordons musterv1.FleetServiceClient
	Audit   musterv1.NodeStateServiceClient
	// CatchUp returns once everything that node-changes held at its call is in the tables.
	CatchUp func(context.Context) error
	// Cleared is raised when a person has cleared a flag, which may free a place in quarantine.
	Cleared loop.Signal
}

// Sweep prunes old flags, but never that of a node in quarantine.
var Sweep = owner.Sweep{
	Table:   "flags",
	Expired: "quarantine NOT IN ('pending', 'cordoned') AND coalesce(cleared_at, flagged_at) < cutoff",
}

func setNode(row *database.Row, node fleet.NodeKey) {
	row.Text("backend", node.Backend)
	row.Text("hostname", node.Hostname)
}
