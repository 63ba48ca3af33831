package quarantine

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/backendlock"
)

// GetFlags tells the scheduler which nodes to use last.
func (m *Manager) GetFlags(ctx context.Context, _ *musterv1.GetFlagsRequest) (*musterv1.GetFlagsResponse, error) {
	columns := func(n *musterv1.NodeRef) database.Columns {
		return database.Columns{"backend": &n.Backend, "hostname": &n.Hostname}
	}
	nodes, err := database.All(ctx, m.Outbox.DB, columns, "SELECT {columns} FROM taskfailure.v1_flagged_nodes")
	return &musterv1.GetFlagsResponse{Nodes: nodes}, service.Unavailable(err)
}

// ClearNodeFlag clears a node's flag, and uncordons the node if it is in quarantine.
func (m *Manager) ClearNodeFlag(ctx context.Context, req *musterv1.ClearNodeFlagRequest) (*musterv1.ClearNodeFlagResponse, error) {
	node := fleet.NodeKey{Backend: req.GetBackend(), Hostname: req.GetHostname()}
	if err := cmp.Or(report.CheckName("backend", node.Backend), report.CheckName("hostname", node.Hostname)); err != nil {
		return nil, service.Invalid(err)
	}
	// A person may have put a cordon of their own in place of Muster's, and that is to stay.
	if err := m.CatchUp(ctx); err != nil {
		return nil, service.Unavailable(err)
	}
	defer m.Cleared.Raise()
	var uncordoned bool
	err := backendlock.InTx(ctx, m.Outbox, []string{node.Backend}, func(tx *outbox.Tx) (err error) {
		uncordoned, err = m.clearFlag(ctx, tx, node)
		return err
	})
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, status.Errorf(codes.NotFound, "node %q of backend %q is not flagged", node.Hostname, node.Backend)
	}
	return &musterv1.ClearNodeFlagResponse{Uncordoned: uncordoned}, service.Unavailable(err)
}

// clearFlag returns pgx.ErrNoRows if the node is not flagged.
func (m *Manager) clearFlag(ctx context.Context, tx *outbox.Tx, node fleet.NodeKey) (uncordoned bool, err error) {
	var cordoned bool
	err = tx.QueryRow(ctx, `
		SELECT quarantine = 'cordoned' OR (quarantine = 'pending' AND cordon_revision IS NOT NULL) FROM taskfailure.flags
		WHERE backend = $1 AND hostname = $2 AND cleared_at IS NULL FOR UPDATE`, node.Backend, node.Hostname).Scan(&cordoned)
	if err != nil {
		return false, err
	}
	if cordoned {
		uncordoned, err = m.uncordon(ctx, node)
		if err != nil {
			return false, err
		}
	}
	_, err = tx.Exec(ctx, `
		UPDATE taskfailure.flags SET cleared_at = now(), forgiven_at = now(), quarantine = '' WHERE backend = $1 AND hostname = $2`,
		node.Backend, node.Hostname)
	return uncordoned, err
}

func (m *Manager) uncordon(ctx context.Context, node fleet.NodeKey) (changed bool, err error) {
	ctx, cancel := context.WithTimeout(auth.OnBehalfOf(ctx, auth.CallerOf(ctx)), cordonTimeout)
	defer cancel()
	resp, err := m.Cordons.UncordonNode(ctx, &musterv1.UncordonNodeRequest{
		Backend:  node.Backend,
		Hostname: node.Hostname,
		Reason:   "its flag was cleared",
	})
	return resp.GetChanged(), err
}
