package mirror

import (
	"context"
	"encoding/binary"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/api/internal/query"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/storage/database"
)

// A source says how to read one of the owners' api_ views, which it names n. Besides backend and hostname, each has:
//
//   - live, which is false for a row that no longer counts;
//   - version, a positive number that changes when a report or a command changes the row's value;
//   - writer and place, which are PostgreSQL's xmin and ctid.
type source[V any] struct {
	view string
	// backend, if set, is the only one to read.
	backend string
	// filter says which rows have a value. It also holds the parameters of the columns.
	filter *query.Filter
	// columns are scanned once for each distinct value, and then parse is called.
	columns database.Columns
	parse   func() (V, error)
	// ofNodes is for node-state's view, which also depends on nodestate.api_node_context.
	ofNodes bool
}

// The checksum and the rows must be of the same moment. JIT compilation would cost more than it saves.
const begin = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
	SET LOCAL idle_in_transaction_session_timeout = '20s';
	SET LOCAL jit = off`

// refresh returns the view as it is now, and reads as little as old allows.
func (s *source[V]) refresh(ctx context.Context, db *database.DB, old *table[V]) (next *table[V], err error) {
	now := moment{began: time.Now()}
	columns := database.Columns{"pg_snapshot_xmin(pg_current_snapshot())::xid::text": &now.horizon, "now()": &now.clock}
	sql := `SELECT {columns}`
	if s.ofNodes {
		columns["offline_backends"] = &now.offline
		columns["pools_digest"] = &now.pools
		columns["recount_progress"] = &now.recount
		sql += ` FROM nodestate.api_node_context`
	}
	err = pgx.BeginTxFunc(ctx, db.Pool, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) (err error) {
		if err := database.One(ctx, tx, columns, sql); err != nil {
			return err
		}
		if old.count > 0 && old.pools == now.pools {
			next, err = s.readChanges(ctx, tx, old, now)
		}
		if err == nil && next == nil {
			next, err = s.readAll(ctx, tx, old)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	next.moment = now
	return next, nil
}

// revisionLag allows for the time that node-state's transactions take, and for its clock. If it is too
// little, the checksum fails.
const revisionLag = 30 * time.Second

// readChanges returns old brought up to date, or nil if that takes a whole read.
//
// Finding the changed rows is only a guess, which the checksum confirms. The guess misses a row that has been
// deleted, and is wrong if the database has been restored or its transaction ids have wrapped around.
func (s *source[V]) readChanges(ctx context.Context, tx pgx.Tx, old *table[V], now moment) (*table[V], error) {
	var (
		checksum uint64
		places   string
		changed  int
		f        query.Filter
	)
	f.Equal("n.backend", s.backend)
	// A very old row's age has wrapped around, and may be negative.
	isChanged := "age(n.writer) BETWEEN 0 AND (SELECT age(" + f.Param(old.horizon) + "::text::xid))"
	// Most reports change only a node's times. They leave its version, which is the time of its last change.
	// So does a recount of GPUs, whose rows must be read.
	if s.ofNodes && now.recount == old.recount {
		isChanged += " AND n.version > " + f.Param(old.clock.Add(-revisionLag).UnixMicro())
	}
	columns := database.Columns{"checksum::bigint": &checksum, "places::text": &places, "cardinality(places)": &changed}
	err := database.One(ctx, tx, columns, `
		SELECT {columns} FROM (
			SELECT mod(coalesce(sum(n.version) FILTER (WHERE n.live), 0), `+f.Param(int64(checksumLimit))+`::bigint) AS checksum,
				coalesce(array_agg(n.place) FILTER (WHERE `+isChanged+`), '{}') AS places
			FROM `+s.view+` n`+f.Where()+`) scan`, f.Args())
	// A scan is the quicker way to read most of the rows.
	if err != nil || changed > old.count*3/4 {
		return nil, err
	}
	args := database.Args{"places": places}
	next, err := s.read(ctx, tx, old, old.rows, "n.place = ANY (@places::text::tid[])", args)
	if err != nil || next.checksum != checksum {
		return nil, err
	}
	return next, nil
}

// readAll takes from old only the values that it would otherwise parse again.
func (s *source[V]) readAll(ctx context.Context, tx pgx.Tx, old *table[V]) (*table[V], error) {
	if s.backend == "" {
		return s.read(ctx, tx, old, nil, "n.live", database.Args{})
	}
	return s.read(ctx, tx, old, nil, "n.live AND n.backend = @backend", database.Args{"backend": safetext.Clean(s.backend)})
}

// read lays the rows that meet a condition over base.
func (s *source[V]) read(
	ctx context.Context, tx pgx.Tx, old *table[V], base map[string][]row[V], condition string, args database.Args,
) (*table[V], error) {
	maps.Copy(args, s.filter.Args())
	rows, _ := tx.Query(ctx, s.selectSQL()+" WHERE "+condition, args) // rows.Err returns the error.
	defer rows.Close()
	values := old.values()
	edits := map[string]*edit[V]{}
	for rows.Next() {
		// Nearly every value is known already, and scanning its columns would take most of the time.
		raw := rows.RawValues()
		backend, hostname, version, passes := raw[0], raw[1], binary.BigEndian.Uint64(raw[2]), raw[3] != nil
		var v *value[V]
		if passes && version != 0 {
			hash := hashOf(raw[ownColumns:])
			if v = values[hash]; v == nil {
				parsed, err := s.scan(rows)
				if err != nil {
					return nil, err
				}
				v = &value[V]{hash: hash, parsed: parsed}
				values[hash] = v
			}
		}
		e := edits[string(backend)]
		if e == nil {
			before := base[string(backend)]
			e = &edit[V]{rows: slices.Clone(before), sorted: len(before)}
			edits[string(backend)] = e
		}
		e.set(string(hostname), version, v)
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	next := tableOf(base, edits)
	next.distinct = len(values)
	return next, nil
}

// ownColumns is how many columns selectSQL puts before those of the source.
const ownColumns = 4

func (s *source[V]) selectSQL() string {
	const keys = "SELECT n.backend, n.hostname, CASE WHEN n.live THEN n.version ELSE 0 END, "
	if s.filter.IsEmpty() {
		return keys + "true, " + s.columns.List() + " FROM " + s.view + " n"
	}
	// A row that fails the filter still counts in the checksum. OFFSET keeps its columns from being worked out.
	return keys + "v.* FROM " + s.view + " n LEFT JOIN LATERAL (SELECT true, " + s.columns.List() + s.filter.Where() + " OFFSET 0) v ON true"
}

func (s *source[V]) scan(rows pgx.Rows) (parsed V, err error) {
	if err := s.columns.Scan(afterOwnColumns{rows}); err != nil {
		return parsed, err
	}
	return s.parse()
}

type afterOwnColumns struct{ pgx.Row }

func (r afterOwnColumns) Scan(targets ...any) error {
	return r.Row.Scan(append(make([]any, ownColumns), targets...)...)
}

var hashSeed = maphash.MakeSeed()

func hashOf(columns [][]byte) uint64 {
	var h maphash.Hash
	h.SetSeed(hashSeed)
	for _, column := range columns {
		// No text has a NUL, and the other columns have a fixed length or state it.
		_, _ = h.Write(column) // Neither of these can fail.
		_ = h.WriteByte(0)
	}
	return h.Sum64()
}
