package nodes

import (
	"context"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
)

// RestateRemovals is the chore that publishes every remembered removal again. Only RestateAll starts it.
var RestateRemovals = owner.Chore{Name: "restate removals", Step: restateRemovalsStep}

// Republish starts the chore that publishes every existing node again.
func (s *Server) Republish(ctx context.Context, _ *musterv1.RepublishRequest) (*musterv1.RepublishResponse, error) {
	err := owner.StartChore(ctx, s.Outbox.DB, s.Outbox.DB.Schema, owner.Republish)
	return &musterv1.RepublishResponse{}, service.Unavailable(err)
}

// RestateAll starts publishing every node and every removal again, for a reader that has lost records of node-changes.
func RestateAll(ctx context.Context, tx *outbox.Tx) error {
	if err := owner.StartChore(ctx, tx, tx.Schema, owner.Republish); err != nil {
		return err
	}
	return owner.StartChore(ctx, tx, tx.Schema, RestateRemovals.Name)
}

// RepublishStep is the step of the chore owner.Republish.
func RepublishStep(ctx context.Context, tx *outbox.Tx, cursor []string) ([]string, error) {
	return restate(ctx, tx, cursor, "present", func(n *node) {
		if n.Exists() {
			n.addChange(n.Snapshot())
		}
	})
}

func restateRemovalsStep(ctx context.Context, tx *outbox.Tx, cursor []string) ([]string, error) {
	return restate(ctx, tx, cursor, "has_removals", func(n *node) { n.changes = n.RestateRemovals() })
}

// restate publishes the changes that addChanges gives to the next nodes that meet an SQL condition.
// The cursor is the key of the last node that was done.
func restate(ctx context.Context, tx *outbox.Tx, cursor []string, condition string, addChanges func(*node)) ([]string, error) {
	cursor = append(cursor, "", "")
	keys, err := database.Structs[fleet.NodeKey](ctx, tx, `
		SELECT backend, hostname FROM nodestate.nodes
		WHERE `+condition+` AND (backend, hostname) > ($1, $2) ORDER BY backend, hostname LIMIT 500`, cursor[0], cursor[1])
	if err != nil || len(keys) == 0 {
		return nil, err
	}
	if err := tx.Lock(ctx, xslices.Map(keys, fleet.NodeKey.String)); err != nil {
		return nil, err
	}
	set := setWithDetails(keys)
	for _, n := range set {
		n.wantAllRemovals = true
	}
	if err := set.load(ctx, tx); err != nil {
		return nil, err
	}
	for _, n := range set {
		addChanges(n)
	}
	last := keys[len(keys)-1]
	return []string{last.Backend, last.Hostname}, set.save(ctx, tx)
}
