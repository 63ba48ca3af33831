// Package database connects a service to its schema in PostgreSQL.
//
// Nothing here needs session state, so it all works behind a pooler in transaction mode.
package database

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/pflag"

	"example.com/muster/services/internal/base/settings"
)

// Config says how to reach PostgreSQL.
type Config struct {
	URL string
	// Role, if set, is assumed after logging in. The trial mode uses it to give each service its own.
	Role string
}

// Bind declares the flags.
func (c *Config) Bind(flags *pflag.FlagSet) {
	flags.StringVar(&c.URL, "postgres-url", "", "PostgreSQL, as postgres://USER:PASSWORD@HOST:PORT/DATABASE")
}

// Check names the setting if it cannot work.
func (c *Config) Check() error {
	_, err := c.parse()
	return err
}

func (c *Config) parse() (*pgxpool.Config, error) {
	if c.URL == "" {
		return nil, fmt.Errorf("%s is required", settings.Name("postgres-url"))
	}
	config, err := pgxpool.ParseConfig(c.URL)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", settings.Name("postgres-url"), err)
	}
	return config, nil
}

// A DB is a pool of one service's connections.
type DB struct {
	*pgxpool.Pool
	// Schema is empty for a service that owns none.
	Schema string
}

// Open returns a pool, which connects on first use.
func Open(ctx context.Context, c Config, service, schema string) (*DB, error) {
	config, err := c.parse()
	if err != nil {
		return nil, err
	}
	conn := config.ConnConfig
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	config.BeforeConnect = keepStatementsIfDirect
	conn.Password = loginPassword(conn.Password)
	conn.RuntimeParams["application_name"] = "muster-" + service
	if c.Role != "" {
		conn.RuntimeParams["role"] = c.Role
	}
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = 5 * time.Second
	}
	// The pool pings an idle connection before it lends it. With no limit, a silent server holds that
	// connection, and so the service's exit, for a minute after its caller has gone.
	config.PingTimeout = cmp.Or(config.PingTimeout, conn.ConnectTimeout)
	config.ShouldPing = func(ctx context.Context, p pgxpool.ShouldPingParams) bool {
		return p.IdleDuration > time.Second && !answers(ctx, p.Conn, config.PingTimeout)
	}
	config.PrepareConn = func(ctx context.Context, conn *pgx.Conn) (sound bool, _ error) {
		return discardOldPlans(ctx, conn, time.Now(), config.PingTimeout) == nil, ctx.Err()
	}
	if !strings.Contains(c.URL, "pool_max_conns") {
		config.MaxConns = 8
	}
	config.AfterConnect = func(_ context.Context, conn *pgx.Conn) error {
		conn.TypeMap().RegisterType(&pgtype.Type{Name: "jsonb", OID: pgtype.JSONBOID, Codec: &pgtype.JSONBCodec{Marshal: json.Marshal, Unmarshal: unmarshalJSON}})
		return nil
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	return &DB{Pool: pool, Schema: schema}, nil
}

// answers is a ping that costs PostgreSQL no transaction. The pool's own would double those of an idle service.
func answers(ctx context.Context, conn *pgx.Conn, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	pipeline := conn.PgConn().StartPipeline(ctx)
	return errors.Join(pipeline.Sync(), pipeline.Close()) == nil
}

// A frozen replica must not hold its locks against its successor for long. JIT compilation would
// cost more than any statement here takes.
const begin = `BEGIN ISOLATION LEVEL READ COMMITTED;
	SET LOCAL idle_in_transaction_session_timeout = '20s';
	SET LOCAL lock_timeout = '10s';
	SET LOCAL jit = off`

// InTx runs fn in a transaction, and again from the start if PostgreSQL asks for that.
func (db *DB) InTx(ctx context.Context, fn func(pgx.Tx) error) error {
	return db.inTx(ctx, begin, fn)
}

// InSmallTx is InTx for work that is done many times a second, on few rows. Planning its statements
// would cost more than running them, so their plans are used again.
func (db *DB) InSmallTx(ctx context.Context, fn func(pgx.Tx) error) error {
	return db.inTx(ctx, begin+"; SET LOCAL plan_cache_mode = force_generic_plan", fn)
}

func (db *DB) inTx(ctx context.Context, beginning string, fn func(pgx.Tx) error) error {
	const tries = 5
	for try := 1; ; try++ {
		err := pgx.BeginTxFunc(ctx, db.Pool, pgx.TxOptions{BeginQuery: beginning}, fn)
		switch {
		case HasCode(err, "55P03"):
			return errors.Join(err, db.evictFrozen(ctx))
		case HasCode(err, "25006"):
			// After a failover these connections lead to a standby, and new ones to the primary.
			db.Reset()
		case try < tries && HasCode(err, "40001", "40P01"):
			continue
		}
		return err
	}
}

// evictFrozen ends the transaction of a replica that froze halfway through sending a statement or
// reading its result, which the idle timeout does not cover.
func (db *DB) evictFrozen(ctx context.Context) error {
	_, err := db.Exec(ctx, `
		SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE usename = session_user AND datname = current_database()
			AND application_name = current_setting('application_name')
			AND wait_event IN ('ClientRead', 'ClientWrite')
			AND xact_start IS NOT NULL AND state_change < now() - interval '15s'`)
	return err
}

// HasCode says whether err is PostgreSQL's, with a SQLSTATE that starts with one of the prefixes.
func HasCode(err error, prefixes ...string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(pgErr.Code, p) })
}

// IsBadData says whether a write failed for its values, so that retrying cannot help. Everything
// else counts as an outage.
func IsBadData(err error) bool { return HasCode(err, "22", "54000") }

var errNotMigrated = errors.New("the migrations have yet to run")

// IsMissingSchema says whether the migrations have yet to run.
func IsMissingSchema(err error) bool {
	return errors.Is(err, errNotMigrated) || HasCode(err, "42P01", "3F000")
}

// A Querier is a pool or a transaction.
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}
