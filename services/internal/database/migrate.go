package database

import (
	"context"
	"database/sql"
	_ "embed"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"example.com/muster/services/internal/retry"
)

//go:embed plumbing.sql
var plumbing string

// Migrate brings the schema up to date. Replicas may call it at the same time.
func (db *DB) Migrate(ctx context.Context, migrations fs.FS) error {
	for {
		var locked bool
		// goose's own lock is a session's, and waiting for one would hold a pooler's connection.
		err := pgx.BeginFunc(ctx, db.Pool, func(tx pgx.Tx) (err error) {
			if locked, err = (Tx{tx, db.Schema}).TryLock(ctx, migrationLock); err != nil || !locked {
				return err
			}
			return db.migrateLocked(ctx, migrations)
		})
		if err != nil {
			return fmt.Errorf("migrate schema %s: %w", db.Schema, err)
		}
		if locked {
			return nil
		}
		if err := retry.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

func (db *DB) migrateLocked(ctx context.Context, migrations fs.FS) error {
	var exists bool
	if err := db.QueryRow(ctx, `SELECT to_regnamespace($1) IS NOT NULL`, db.Schema).Scan(&exists); err != nil {
		return err
	}
	if !exists {
		if _, err := db.Exec(ctx, "CREATE SCHEMA "+db.Schema); err != nil {
			return fmt.Errorf("it is missing, and this role cannot create it; run `muster database setup`: %w", err)
		}
	}
	return db.withProvider(migrations, func(p *goose.Provider) error {
		_, err := p.Up(ctx)
		return err
	})
}

// CheckMigrated fails unless every migration of this release has been applied.
func (db *DB) CheckMigrated(ctx context.Context, migrations fs.FS) error {
	return db.withProvider(migrations, func(p *goose.Provider) error {
		sources := p.ListSources()
		wanted := sources[len(sources)-1].Version
		var applied int64
		err := db.QueryRow(ctx, "SELECT coalesce(max(version_id), 0) FROM "+db.Schema+".migrations").Scan(&applied)
		if (err == nil || IsMissingSchema(err)) && applied < wanted {
			return fmt.Errorf("schema %s is at version %d and needs %d: run this service's `migrate` command", db.Schema, applied, wanted)
		}
		return err
	})
}

// withProvider puts the tables that all owners have in common before the owner's own migrations,
// which therefore start at 2.
func (db *DB) withProvider(migrations fs.FS, use func(*goose.Provider) error) error {
	conn := stdlib.OpenDBFromPool(db.Pool)
	defer conn.Close()
	first := goose.NewGoMigration(1, &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, strings.ReplaceAll(plumbing, "{schema}", db.Schema))
		return err
	}}, nil)
	provider, err := goose.NewProvider(goose.DialectPostgres, conn, migrations,
		goose.WithTableName(db.Schema+".migrations"), goose.WithGoMigrations(first), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	return use(provider)
}

// MigrationsIn returns the folder "migrations" of an owner's embedded files.
func MigrationsIn(embedded fs.FS) fs.FS {
	folder, _ := fs.Sub(embedded, "migrations") // It fails only for an invalid name.
	return folder
}
