// Package resends drops the resends of reports that are dated by their receipt, as those of OSMO's
// listener are. Such a resend has a new time, and would undo whatever came after the original.
//
// Each consumer notes these reports' uuids in its table receipts, in the transaction that applies
// them. So it does not matter which gateway a resend comes through, or whether that one has restarted.
package resends

import (
	"context"
	"maps"
	"slices"
	"time"

	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/storage/database"
)

// A listener resends its last unacknowledged messages, however long the outage was. When a socket closes, it
// also sends again the last one that it resent on opening that socket, which may have been months before.
// So age alone frees no receipt. Of each backend's, the newest are kept: so many opening ones, and so many others.
const (
	keptReceipts = 10 * report.OpeningMessages
	// keepAtLeast covers partitions that are read at different speeds.
	keepAtLeast = time.Hour
)

// raceWithin is how far apart two connections may date the messages that they are both writing.
const raceWithin = time.Second

// A Copy is a report as one record has it.
type Copy struct {
	*report.Report
	Key []byte
	// Reread says that the consumer has been past this record before.
	Reread bool
}

func (c Copy) needsReceipt() bool { return c.ByReceipt && c.Message.GetUuid() != "" }

type id struct{ backend, uuid string }

func (c Copy) id() id {
	return id{c.Backend, safetext.Shorten(c.Message.GetUuid(), report.MaxNameBytes)}
}

func (c Copy) key() string { return string(c.Key[:min(len(c.Key), 1<<10)]) }

type receipt struct {
	id
	key      string
	received time.Time
	opening  bool
}

// A ledger is the part of the table that a batch needs.
type ledger struct {
	receipts, changed map[id]*receipt
	newestByKey       map[string]time.Time
}

// Drop returns the reports that count, in order. It runs no query for reports that have times of their own.
func Drop(ctx context.Context, tx database.Tx, copies []Copy) ([]report.Report, error) {
	l, err := load(ctx, tx, copies)
	if err != nil {
		return nil, err
	}
	counted := make([]report.Report, 0, len(copies))
	for _, c := range copies {
		if !c.needsReceipt() {
			counted = append(counted, *c.Report)
		} else if received, counts := l.enter(c); counts {
			r := *c.Report
			r.Stamp = report.Stamp{Time: received, Received: received}
			counted = append(counted, r)
		}
	}
	return counted, l.save(ctx, tx)
}

// enter says whether a copy counts, and as of when.
//
// An old connection can still be writing when the listener resends on a new one. Each writes a key's messages in
// order, so one that has no receipt follows all that have, even if its time says otherwise.
func (l *ledger) enter(c Copy) (received time.Time, counts bool) {
	if known := l.receipts[c.id()]; known != nil {
		if c.Opening && !known.opening {
			known.opening = true
			l.changed[known.id] = known
		}
		// The very same record may be read again, and then does no harm.
		return c.Received, c.Received.Equal(known.received)
	}
	r := &receipt{id: c.id(), key: c.key(), received: c.Received, opening: c.Opening}
	switch newest := l.newestByKey[r.key]; {
	case c.Reread || c.Received.After(newest):
	case newest.Sub(c.Received) < raceWithin:
		r.received = newest.Add(time.Microsecond)
	default:
		// It may be a late write, or truly old, as a retried dead letter is. Without a receipt, a resend can still count.
		return c.Received, true
	}
	l.receipts[r.id], l.changed[r.id] = r, r
	l.newestByKey[r.key] = times.Latest(l.newestByKey[r.key], r.received)
	return r.received, true
}

func load(ctx context.Context, tx database.Tx, copies []Copy) (*ledger, error) {
	l := &ledger{receipts: map[id]*receipt{}, changed: map[id]*receipt{}, newestByKey: map[string]time.Time{}}
	if !slices.ContainsFunc(copies, Copy.needsReceipt) {
		return l, nil
	}
	copies = slices.DeleteFunc(slices.Clone(copies), func(c Copy) bool { return !c.needsReceipt() })
	wanted := database.RowsOf(copies, func(row *database.Row, c Copy) {
		row.Index("i")
		row.Text("backend", c.Backend)
		row.Text("uuid", c.id().uuid)
		row.Bytes("record_key", []byte(c.key()))
	})
	var (
		i                int
		received, newest *time.Time
		opening          bool
	)
	columns := database.Columns{"k.i": &i, "r.received_at": &received, "coalesce(r.opening, false)": &opening, "newest": &newest}
	return l, database.ForEach(ctx, tx, columns, `
		SELECT {columns} FROM {rows} k LEFT JOIN `+tx.Schema+`.receipts r USING (backend, uuid),
			LATERAL (SELECT max(received_at) AS newest FROM `+tx.Schema+`.receipts WHERE record_key = k.record_key) of_key`,
		wanted, func() error {
			c := copies[i]
			if received != nil {
				l.receipts[c.id()] = &receipt{id: c.id(), key: c.key(), received: *received, opening: opening}
			}
			if newest != nil {
				l.newestByKey[c.key()] = *newest
			}
			return nil
		})
}

func (l *ledger) save(ctx context.Context, tx database.Tx) error {
	rows := database.RowsOf(slices.Collect(maps.Values(l.changed)), func(row *database.Row, r *receipt) {
		row.Text("backend", r.backend)
		row.Text("uuid", r.uuid)
		row.Bytes("record_key", []byte(r.key))
		row.Time("received_at", r.received)
		row.Bool("opening", r.opening)
	})
	return rows.Exec(ctx, tx, `
		INSERT INTO `+tx.Schema+`.receipts {values} ON CONFLICT (backend, uuid) DO UPDATE SET opening = excluded.opening`)
}

// Forget deletes the receipts of reports that will not be sent again.
func Forget(ctx context.Context, tx database.Tx) error {
	_, err := tx.Exec(ctx, `
		DELETE FROM `+tx.Schema+`.receipts WHERE ctid = ANY(ARRAY(
			SELECT ctid FROM (
				SELECT ctid, noted_at, row_number() OVER (PARTITION BY backend, opening ORDER BY received_at DESC) AS age
				FROM `+tx.Schema+`.receipts
			) ranked WHERE age > @kept AND noted_at < now() - @at_least::interval))`,
		database.Args{"kept": keptReceipts, "at_least": keepAtLeast})
	return err
}
