package nodes

import (
	"context"
	"encoding/json"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/nodes/rule"
)

const maxReasonBytes = 1024

// CordonNode cordons or drains a node.
func (s *Server) CordonNode(ctx context.Context, req *musterv1.CordonNodeRequest) (*musterv1.CordonNodeResponse, error) {
	command := rule.CordonCommand{Cordon: rule.Cordon{Drain: req.GetDrain()}, KeepExisting: req.GetKeepExisting()}
	outcome, err := s.handleCordon(ctx, req, command)
	return &musterv1.CordonNodeResponse{Cordon: outcome.Cordon, Changed: outcome.Changed, Enforced: outcome.Enforced}, err
}

// UncordonNode ends a cordon or a drain.
func (s *Server) UncordonNode(ctx context.Context, req *musterv1.UncordonNodeRequest) (*musterv1.UncordonNodeResponse, error) {
	outcome, err := s.handleCordon(ctx, req, rule.CordonCommand{Lift: true})
	return &musterv1.UncordonNodeResponse{Changed: outcome.Changed}, err
}

type cordonRequest interface {
	GetBackend() string
	GetHostname() string
	GetReason() string
}

// handleCordon checks a request, completes the command with its caller and reason, and applies it.
func (s *Server) handleCordon(ctx context.Context, req cordonRequest, command rule.CordonCommand) (outcome CordonOutcome, err error) {
	if err := report.CheckName("hostname", req.GetHostname()); err != nil {
		return outcome, service.Invalid(err)
	}
	command.By = safetext.Clean(auth.CallerOf(ctx).Name)
	command.Reason = strings.TrimSpace(safetext.Clean(req.GetReason()))
	switch {
	case len(command.Reason) > maxReasonBytes:
		return outcome, status.Errorf(codes.InvalidArgument, "reason may have at most %d bytes", maxReasonBytes)
	case command.Reason == "" && !command.Lift:
		return outcome, status.Error(codes.InvalidArgument, "reason is required, so that others know why and when the node can return")
	}
	key := fleet.NodeKey{Backend: req.GetBackend(), Hostname: req.GetHostname()}
	err = s.command(ctx, key.Backend, func(tx *outbox.Tx) (err error) {
		outcome, err = ApplyCordon(ctx, tx, key, command)
		return err
	})
	if err == nil && !outcome.Known {
		err = status.Errorf(codes.NotFound, "backend %q has no node %q; `muster nodes` lists them", key.Backend, key.Hostname)
	}
	return outcome, err
}

// A CordonOutcome is the result of a cordon, drain or uncordon.
type CordonOutcome struct {
	// Known is false if there is no such node, not even a removed one.
	Known   bool
	Changed bool
	// Enforced says that the backend's agent carries cordons out.
	Enforced bool
	// Cordon is the one that the node now has, or nil.
	Cordon *musterv1.Cordon
}

// ApplyCordon cordons, drains or uncordons a node, as of now.
func ApplyCordon(ctx context.Context, tx *outbox.Tx, key fleet.NodeKey, command rule.CordonCommand) (outcome CordonOutcome, err error) {
	if err := tx.Lock(ctx, []string{key.String()}); err != nil {
		return outcome, err
	}
	set := setWithDetails([]fleet.NodeKey{key})
	if err := set.load(ctx, tx); err != nil {
		return outcome, err
	}
	n := set[key]
	outcome.Known = n.stored
	if !outcome.Known {
		return outcome, nil
	}
	// The database's clock, read under the lock, orders commands whichever replica takes them.
	columns := database.Columns{
		"clock_timestamp()": database.TimeInto(&command.Time),
		"EXISTS (SELECT FROM nodestate.backends WHERE name = $1 AND enforces_cordons)": &outcome.Enforced,
	}
	if err := database.One(ctx, tx, columns, `SELECT {columns}`, key.Backend); err != nil {
		return outcome, err
	}
	n.addChange(n.ApplyCordon(command))
	outcome.Changed = len(n.changes) > 0
	outcome.Cordon = cordonProto(n.Cordon)
	if !outcome.Changed {
		return outcome, nil
	}

	encoded, err := json.Marshal(n.Cordon)
	if err != nil {
		return outcome, err
	}
	tx.Last.Queue(`
		UPDATE nodestate.nodes SET cordon = nullif(@cordon::text, 'null')::jsonb WHERE (backend, hostname) = (@backend, @hostname)`,
		database.Args{"backend": key.Backend, "hostname": key.Hostname, "cordon": string(encoded)})
	// The row is queued last, so that save does not load this cordon as part of the node's past.
	database.OneRow(func(row *database.Row) {
		setKey(row, key)
		row.Time("changed_at", command.Time)
		row.Bool("cordoned", !command.Lift)
	}).Queue(&tx.Last, `INSERT INTO nodestate.cordon_changes {values}`)
	return outcome, set.save(ctx, tx)
}
