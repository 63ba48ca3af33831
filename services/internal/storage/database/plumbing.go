package database

import (
	"context"
	"fmt"
	"strings"
)

// An addition is plumbing that came after plumbing.sql. Owners' own migrations use every later version, so
// it is made wherever its column is missing.
type addition struct{ table, column, sql string }

var additions = []addition{
	// These describe the last record read, by which a consumer knows that Kafka still has the same log.
	{"positions", "last_offset", `
		ALTER TABLE {schema}.positions
			ADD last_offset bigint, ADD last_epoch int, ADD last_checksum bigint, ADD last_written_at timestamptz`},
	// Package resends explains this table.
	{"receipts", "uuid", `
		CREATE TABLE {schema}.receipts (
			backend     text NOT NULL,
			uuid        text NOT NULL,
			record_key  bytea NOT NULL,
			received_at timestamptz NOT NULL,
			opening     boolean NOT NULL,
			noted_at    timestamptz NOT NULL DEFAULT now(),
			PRIMARY KEY (backend, uuid)
		);
		CREATE INDEX receipts_by_key ON {schema}.receipts (record_key, received_at)`},
}

func (db *DB) missingAdditions(ctx context.Context, q Querier) (missing []addition, err error) {
	for _, a := range additions {
		var found bool
		err := q.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass($1) AND attname = $2)`,
			db.Schema+"."+a.table, a.column).Scan(&found)
		if err != nil {
			return nil, err
		}
		if !found {
			missing = append(missing, a)
		}
	}
	return missing, nil
}

// updatePlumbing looks first, since even an ALTER that does nothing makes every writer wait.
func (db *DB) updatePlumbing(ctx context.Context, q Querier) error {
	missing, err := db.missingAdditions(ctx, q)
	for _, a := range missing {
		if _, err := q.Exec(ctx, strings.ReplaceAll(a.sql, "{schema}", db.Schema)); err != nil {
			return err
		}
	}
	return err
}

func (db *DB) checkPlumbing(ctx context.Context) error {
	missing, err := db.missingAdditions(ctx, db)
	if err != nil || len(missing) == 0 {
		return err
	}
	return fmt.Errorf("schema %s is from an earlier release: run this service's `migrate` command", db.Schema)
}
