package owner

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/resends"
	"example.com/muster/services/internal/storage/database"
)

// pagesPerStep keeps each transaction to a few thousand rows, as writers wait for it.
const pagesPerStep = 128

// A Sweep deletes the expired rows of one table.
type Sweep struct {
	Table string
	// Expired is a condition on the row, which is named t, and on the timestamp cutoff.
	Expired string
	// Keep is how far back the cutoff is. Zero means --keep-ended.
	Keep time.Duration
}

// PruneLoop runs the sweeps in order, once a period.
func (o *Owner) PruneLoop(sweeps ...Sweep) loop.Loop {
	return o.ChoreLoop(Chore{Name: "prune", Period: o.settings.PruneEvery, Step: Prune(o.settings.KeepEnded, sweeps)})
}

// Prune walks each table by its pages, so that no column needs an index for pruning's sake: one on
// the time last heard would make every report an expensive update. The cursor is a table and a page.
func Prune(keepEnded time.Duration, sweeps []Sweep) Step {
	sweeps = append(slices.Clone(sweeps), Sweep{Table: "gaps", Expired: "noticed_at < cutoff"})
	return func(ctx context.Context, tx *outbox.Tx, cursor []string) ([]string, error) {
		cursor = append(cursor, "", "")
		i := slices.IndexFunc(sweeps, func(s Sweep) bool { return s.Table == cursor[0] })
		if i < 0 {
			if err := resends.Forget(ctx, tx.Tx); err != nil {
				return nil, err
			}
			_, err := tx.Exec(ctx, "UPDATE "+tx.Schema+".horizon SET pruned_before = greatest(pruned_before, now() - $1::interval)", keepEnded)
			return []string{sweeps[0].Table, "0"}, err
		}
		page, err := strconv.Atoi(cursor[1])
		if err != nil {
			return nil, err
		}
		more, err := sweeps[i].step(ctx, tx, page)
		switch {
		case err != nil:
			return nil, fmt.Errorf("prune %s: %w", sweeps[i].Table, err)
		case more:
			return []string{sweeps[i].Table, strconv.Itoa(page + pagesPerStep)}, nil
		case i+1 < len(sweeps):
			return []string{sweeps[i+1].Table, "0"}, nil
		}
		return nil, nil
	}
}

func (s Sweep) step(ctx context.Context, tx *outbox.Tx, page int) (more bool, err error) {
	table := tx.Schema + "." + s.Table
	expired := fmt.Sprintf(`
		(SELECT CASE WHEN @keep::interval > '0' THEN now() - @keep::interval ELSE pruned_before END AS cutoff FROM %s.horizon) horizon
		WHERE t.ctid >= '(%d,0)' AND t.ctid < '(%d,0)' AND (%s)`, tx.Schema, page, page+pagesPerStep, s.Expired)
	var found bool
	err = database.One(ctx, tx, database.Columns{
		"pg_relation_size(@table::text::regclass) > @next_page * current_setting('block_size')::bigint": &more,
		"EXISTS (SELECT FROM " + table + " t, " + expired + ")":                                         &found,
	}, "SELECT {columns}", database.Args{"keep": s.Keep, "table": table, "next_page": page + pagesPerStep})
	if err != nil || !found {
		return more, err
	}
	// A writer that has loaded a row must not find it gone when it saves.
	if err := tx.LockAll(ctx); err != nil {
		return false, err
	}
	_, err = tx.Exec(ctx, `DELETE FROM `+table+` t USING `+expired, database.Args{"keep": s.Keep})
	return more, err
}
