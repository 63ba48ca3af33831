package quarantine

import (
	"context"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/backendlock"
)

// cordonTimeout is short, as a transaction waits for the answer.
const cordonTimeout = 5 * time.Second

type flaggedNode struct {
	fleet.NodeKey
	Reason string
}

// admissible is a query for the capped nodes that have a place.
const admissible = `
	SELECT backend, hostname FROM (
		SELECT backend, hostname, quarantine,
			row_number() OVER (PARTITION BY backend ORDER BY quarantine = 'capped', flagged_at, hostname) AS place
		FROM taskfailure.flags
		WHERE quarantine IN ('pending', 'cordoned') OR (quarantine = 'capped' AND flagged_at > now() - @within::interval)
	) queue WHERE quarantine = 'capped' AND place <= @max_nodes`

// CordonsDue is when CordonFlagged has work.
func (m *Manager) CordonsDue() owner.Due {
	return owner.Due{
		SQL:  `SELECT now() WHERE EXISTS (SELECT FROM taskfailure.flags WHERE quarantine = 'pending') OR EXISTS (` + admissible + `)`,
		Args: database.Args{"max_nodes": m.MaxNodes, "within": m.Within},
	}
}

// CordonFlagged is a pass that cordons the flagged nodes for which there is room.
func (m *Manager) CordonFlagged(ctx context.Context) (bool, error) {
	if err := m.admit(ctx); err != nil {
		return false, err
	}
	pending, err := database.Structs[flaggedNode](ctx, m.Outbox.DB, `
		SELECT backend, hostname, reason FROM taskfailure.flags WHERE quarantine = 'pending'`)
	if err != nil {
		return false, err
	}
	for _, node := range pending {
		if err := m.Outbox.InTx(ctx, func(tx *outbox.Tx) error { return m.cordonPending(ctx, tx, node) }); err != nil {
			return false, err
		}
	}
	return false, nil
}

// admit gives the places that are free under the cap to the nodes that were flagged first. A node
// that has waited for longer than its failures count is no longer admitted.
func (m *Manager) admit(ctx context.Context) error {
	args := database.Args{"max_nodes": m.MaxNodes, "within": m.Within}
	backends, err := database.Values[string](ctx, m.Outbox.DB, `SELECT backend FROM (`+admissible+`) a`, args)
	if err != nil || len(backends) == 0 {
		return err
	}
	args["backends"] = backends
	return backendlock.InTx(ctx, m.Outbox, backends, func(tx *outbox.Tx) error {
		_, err := tx.Exec(ctx, `
			UPDATE taskfailure.flags SET quarantine = 'pending'
			WHERE quarantine = 'capped' AND backend = ANY(@backends) AND (backend, hostname) IN (`+admissible+`)`, args)
		return err
	})
}

// cordonPending cordons a node that is still pending, and records how that went. The row is locked
// meanwhile, so that neither another replica nor a person clearing the flag comes between.
func (m *Manager) cordonPending(ctx context.Context, tx *outbox.Tx, node flaggedNode) error {
	locked, err := tx.Exec(ctx, `
		SELECT FROM taskfailure.flags WHERE backend = $1 AND hostname = $2 AND quarantine = 'pending' FOR UPDATE SKIP LOCKED`,
		node.Backend, node.Hostname)
	if err != nil || locked.RowsAffected() == 0 {
		return err
	}
	cordoned, err := m.cordon(ctx, node)
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `
		UPDATE taskfailure.flags SET quarantine = CASE WHEN @cordoned THEN 'cordoned' ELSE 'skipped' END
		WHERE backend = @backend AND hostname = @hostname`,
		database.Args{"backend": node.Backend, "hostname": node.Hostname, "cordoned": cordoned})
	return err
}

// cordon says whether the node now has Muster's cordon. As in api, the audit entry is written first.
func (m *Manager) cordon(ctx context.Context, node flaggedNode) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, cordonTimeout)
	defer cancel()
	caller := auth.Caller{Name: Caller, Role: auth.Service}
	req := &musterv1.CordonNodeRequest{
		Backend:      node.Backend,
		Hostname:     node.Hostname,
		Reason:       "quarantined: " + node.Reason,
		KeepExisting: true,
	}
	request, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(req)
	if err != nil {
		return false, err
	}
	entry, err := m.Audit.OpenAuditEntry(ctx, &musterv1.OpenAuditEntryRequest{Entry: &musterv1.AuditEntry{
		Caller:  caller.Name,
		Role:    string(caller.Role),
		Action:  "CordonNode",
		Backend: node.Backend,
		Request: string(request),
	}})
	if err != nil {
		return false, err
	}

	resp, err := m.Cordons.CordonNode(auth.OnBehalfOf(ctx, caller), req)
	outcome := status.Convert(err)
	_, auditErr := m.Audit.CloseAuditEntry(ctx, &musterv1.CloseAuditEntryRequest{
		Id:      entry.GetId(),
		Outcome: code.Code(outcome.Code()).String(),
		Error:   outcome.Message(),
	})
	if auditErr != nil {
		m.Log.Error("an audit entry stays pending", "entry", entry.GetId(), "error", auditErr)
	}
	if outcome.Code() == codes.NotFound || outcome.Code() == codes.FailedPrecondition {
		return false, nil
	}
	return resp.GetCordon().GetBy() == caller.Name, err
}
