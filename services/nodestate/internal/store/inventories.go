package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/inventory"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/rule"
)

// keptInventories is per backend and verdict. A report older than all that are kept is still
// removed, only as of a later inventory than the first to lack it.
const keptInventories = 16

// Errors of the commands about held inventories.
var (
	ErrNothingHeld = errors.New("no inventory is held")
	ErrNewerHeld   = errors.New("the held inventory is not the one that was named; look at it again")
)

type storedInventory struct {
	Backend   string
	TakenAt   time.Time
	Reason    string
	Hostnames []string
}

func (i storedInventory) absence() rule.Removal {
	return rule.Removal{Stamp: report.Stamp{Time: i.TakenAt.UTC(), Received: time.Now().UTC().Truncate(time.Microsecond)}, Reason: i.Reason}
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}

// loadAbsences finds the applied inventories that lack a node whose report is about to come late.
func (s nodeSet) loadAbsences(ctx context.Context, q database.Querier) error {
	since, byBackend := map[string]time.Time{}, map[string][]*node{}
	for _, n := range s {
		since[n.Backend] = times.Earliest(since[n.Backend], times.Latest(n.oldest, n.Reported.Time))
		byBackend[n.Backend] = append(byBackend[n.Backend], n)
	}
	backends := slices.Collect(maps.Keys(since))
	var inv storedInventory
	return database.Each(ctx, q, `
		SELECT i.backend, i.taken_at, i.reason, i.hostnames
		FROM unnest($1::text[], $2::timestamptz[]) k (backend, since) JOIN nodestate.inventories i USING (backend)
		WHERE i.state = 'applied' AND i.taken_at > k.since ORDER BY i.taken_at`,
		[]any{backends, xslices.Map(backends, func(b string) time.Time { return since[b] })},
		[]any{&inv.Backend, &inv.TakenAt, &inv.Reason, &inv.Hostnames},
		func() error {
			listed := setOf(inv.Hostnames)
			for _, n := range byBackend[inv.Backend] {
				if !listed[n.Hostname] {
					n.absences = append(n.absences, inv.absence())
				}
			}
			return nil
		})
}

// JudgeInventory applies, holds or drops a new inventory, and reviews those held before it.
func (s Store) JudgeInventory(ctx context.Context, tx *outbox.Tx, inv inventory.Inventory) error {
	// Any node of the backend may be in it, including one whose first report is being written.
	if err := tx.LockAll(ctx); err != nil {
		return err
	}
	var repeat, superseded bool
	err := tx.QueryRow(ctx, `
		SELECT coalesce(bool_or(taken_at = $2 OR ($4 AND inventory_id = $3)), false), coalesce(bool_or(state = 'applied' AND taken_at > $2), false)
		FROM nodestate.inventories WHERE backend = $1`, inv.Backend, inv.TakenAt, inv.ID, inv.Restamped).Scan(&repeat, &superseded)
	if err != nil || repeat {
		return err
	}
	fresh := storedInventory{inv.Backend, inv.TakenAt, fleet.RemovedByInventory, inv.Entries}
	if err := s.reviewHeld(ctx, tx, fresh, inv.Vouched); err != nil {
		return err
	}
	weighed, existing, err := weigh(ctx, tx, fresh, inv.Vouched)
	if err != nil {
		return err
	}
	verdict := rule.Hold
	switch {
	case s.Guard.Passes(weighed, existing):
		verdict = rule.Apply
	case superseded:
		verdict = rule.Drop
	default:
		tx.AfterCommit(func() {
			s.Log.Warn("holding an inventory until it is confirmed", "backend", inv.Backend, "listed", len(inv.Entries), "would_remove", len(weighed.Missing))
		})
	}
	if err := keepInventory(ctx, tx, fresh, inv.ID, len(weighed.Missing)); err != nil {
		return err
	}
	_, err = carryOut(ctx, tx, fresh, verdict)
	return err
}

func (s Store) reviewHeld(ctx context.Context, tx *outbox.Tx, fresh storedInventory, vouched bool) error {
	held, err := heldInventories(ctx, tx, fresh.Backend)
	if err != nil {
		return err
	}
	anchored := false
	for _, h := range held {
		if h.TakenAt.After(fresh.TakenAt) {
			break
		}
		later, existing, err := weigh(ctx, tx, fresh, vouched)
		if err != nil {
			return err
		}
		earlier, _, err := weigh(ctx, tx, h, false)
		if err != nil {
			return err
		}
		verdict := s.Guard.Review(earlier, later, existing)
		// The oldest is the one that agreement is timed from. The new one stands for the rest.
		if verdict == rule.Hold && anchored {
			verdict = rule.Drop
		}
		anchored = anchored || verdict == rule.Hold
		if _, err := carryOut(ctx, tx, h, verdict); err != nil {
			return err
		}
	}
	return nil
}

func heldInventories(ctx context.Context, q database.Querier, backend string) ([]storedInventory, error) {
	return database.Collect[storedInventory](ctx, q, `
		SELECT backend, taken_at, reason, hostnames FROM nodestate.inventories WHERE backend = $1 AND state = 'held' ORDER BY taken_at`, backend)
}

// weigh sets an inventory against the backend's nodes, and counts those.
func weigh(ctx context.Context, q database.Querier, inv storedInventory, vouched bool) (weighed rule.Inventory, existing int, err error) {
	weighed = rule.Inventory{TakenAt: inv.TakenAt, Vouched: vouched, Listed: setOf(inv.Hostnames)}
	err = q.QueryRow(ctx, `
		SELECT count(*), array_agg(hostname) FILTER (WHERE reported_at < $2 AND hostname <> ALL($3))
		FROM nodestate.nodes WHERE backend = $1 AND present`, inv.Backend, inv.TakenAt, inv.Hostnames).Scan(&existing, &weighed.Missing)
	return weighed, existing, err
}

func keepInventory(ctx context.Context, q database.Querier, inv storedInventory, id string, wouldRemove int) error {
	_, err := q.Exec(ctx, `
		WITH forgotten AS (
			DELETE FROM nodestate.inventories WHERE backend = $1 AND taken_at IN (
				SELECT taken_at FROM (
					SELECT taken_at, row_number() OVER (PARTITION BY state ORDER BY taken_at DESC) AS age
					FROM nodestate.inventories WHERE backend = $1
				) ranked WHERE age >= $7))
		INSERT INTO nodestate.inventories (backend, taken_at, inventory_id, state, reason, hostnames, would_remove)
		VALUES ($1, $2, $3, 'held', $4, $5, $6)`, inv.Backend, inv.TakenAt, id, inv.Reason, inv.Hostnames, wouldRemove, keptInventories)
	return err
}

// carryOut records a verdict, and if it is to apply, removes the nodes. It counts those that existed.
func carryOut(ctx context.Context, tx *outbox.Tx, inv storedInventory, verdict rule.Verdict) (removed int, err error) {
	_, err = tx.Exec(ctx, `UPDATE nodestate.inventories SET state = $3 WHERE (backend, taken_at) = ($1, $2)`, inv.Backend, inv.TakenAt, string(verdict))
	if err != nil || verdict != rule.Apply {
		return 0, err
	}
	keys, err := database.Collect[fleet.NodeKey](ctx, tx, `
		SELECT backend, hostname FROM nodestate.nodes
		WHERE backend = $1 AND reported_at < $2 AND (present OR removed_at > $2) AND hostname <> ALL($3)`, inv.Backend, inv.TakenAt, inv.Hostnames)
	if err != nil {
		return 0, err
	}
	for some := range slices.Chunk(keys, 2000) {
		set := wholeNodes(some)
		if err := set.load(ctx, tx); err != nil {
			return 0, err
		}
		for _, n := range set {
			if n.Exists() {
				removed++
			}
			n.note(n.Miss(inv.absence()))
		}
		if err := set.save(ctx, tx); err != nil {
			return 0, err
		}
	}
	return removed, nil
}

// ResolveHeld gives a person's verdict on what is held. If seen is not zero, it must be the time of
// the newest held inventory.
func ResolveHeld(ctx context.Context, tx *outbox.Tx, backend string, seen time.Time, verdict rule.Verdict) (removed int, err error) {
	if err := tx.LockAll(ctx); err != nil {
		return 0, err
	}
	held, err := heldInventories(ctx, tx, backend)
	switch {
	case err != nil:
		return 0, err
	case len(held) == 0:
		return 0, ErrNothingHeld
	case !seen.IsZero() && !seen.Equal(held[len(held)-1].TakenAt):
		return 0, ErrNewerHeld
	}
	// Only the newest is shown, so only it can be confirmed.
	for _, h := range held[:len(held)-1] {
		if _, err := carryOut(ctx, tx, h, rule.Drop); err != nil {
			return 0, err
		}
	}
	return carryOut(ctx, tx, held[len(held)-1], verdict)
}

// Retire removes all of a backend's nodes, as an empty inventory later than all their reports, and
// frees its name.
func Retire(ctx context.Context, tx *outbox.Tx, backend string) (removed int, err error) {
	if err := tx.LockAll(ctx); err != nil {
		return 0, err
	}
	inv := storedInventory{Backend: backend, Reason: fleet.RemovedByRetiring, Hostnames: []string{}}
	err = tx.QueryRow(ctx, `
		WITH dropped AS (UPDATE nodestate.inventories SET state = 'dropped' WHERE backend = $1 AND state = 'held')
		UPDATE nodestate.backends SET retired_at = greatest(clock_timestamp(), last_heard_at), online = false, k8s_uid = '', refused_k8s_uid = ''
		WHERE name = $1
		RETURNING greatest(retired_at,
			(SELECT max(reported_at) FROM nodestate.nodes WHERE backend = $1),
			(SELECT max(taken_at) FROM nodestate.inventories WHERE backend = $1)) + interval '1 microsecond'`, backend).Scan(&inv.TakenAt)
	if err != nil {
		return 0, unknownIfNoRows(err)
	}
	if err := keepInventory(ctx, tx, inv, "", 0); err != nil {
		return 0, err
	}
	return carryOut(ctx, tx, inv, rule.Apply)
}
