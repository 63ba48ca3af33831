package inspect

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
)

const (
	oldestPostgres = 15
	fixSetup       = "run `muster database setup`"
)

func (f *findings) checkPostgres(ctx context.Context, db *database.DB, owners []service.Definition) {
	if db == nil {
		f.add("postgres", Skipped, "give "+settings.Name("postgres-url"), "roles, migrations and agents' clocks were not checked")
		return
	}
	reach, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	if err := db.Ping(reach); err != nil {
		f.add("postgres", Failed, "start PostgreSQL, or correct --postgres-url", "%v", err)
		return
	}
	ctx, cancel = context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	f.checkServer(ctx, db)
	for _, o := range owners {
		if o.Optional && !hasTables(ctx, db, o.Schema) {
			continue
		}
		if !f.checkRoles(ctx, db, o) || !f.checkMigrations(ctx, db, o) {
			continue
		}
		f.checkGaps(ctx, db, o)
		if o.Name == registry.NodeState {
			f.checkAgents(ctx, db)
		}
	}
}

// hasTables is true if it cannot tell, so that the checks that follow say why.
func hasTables(ctx context.Context, db *database.DB, schema string) (found bool) {
	return db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = $1)`, schema).Scan(&found) != nil || found
}

func (f *findings) checkServer(ctx context.Context, db *database.DB) {
	var (
		major   int
		standby bool
		clock   time.Time
		sent    = time.Now()
	)
	err := db.QueryRow(ctx, `SELECT current_setting('server_version_num')::int / 10000, pg_is_in_recovery(), clock_timestamp()`).Scan(&major, &standby, &clock)
	if err != nil {
		f.add("postgres", Failed, "read the server's log", "%v", err)
		return
	}
	// Only what the round trip cannot explain counts.
	skew := max(0, time.Until(clock)) + min(0, clock.Sub(sent))
	if major < oldestPostgres {
		f.add("postgres", Failed, "upgrade it", "version %d is older than %d", major, oldestPostgres)
	}
	if standby {
		f.add("postgres", Warning, "give every service but api the primary's address", "this server is a standby")
	}
	f.otherwiseOK("postgres", "version %d", major)
	f.judgeClock("postgres clock", "PostgreSQL", "this host's", skew)
	f.otherwiseOK("postgres clock", "within %v of this host's", tolerableSkew)
}

// checkRoles says whether the owner's schema exists.
func (f *findings) checkRoles(ctx context.Context, db *database.DB, o service.Definition) bool {
	check := "schema " + o.Schema
	var (
		role      string
		superuser bool
	)
	err := db.QueryRow(ctx, `SELECT rolname, rolsuper FROM pg_namespace JOIN pg_roles r ON r.oid = nspowner WHERE nspname = $1`, o.Schema).Scan(&role, &superuser)
	if errors.Is(err, pgx.ErrNoRows) {
		f.add(check, Failed, fixSetup, "it does not exist in this database")
		return false
	}
	prefix, own := strings.CutSuffix(role, o.Schema)
	var readable bool
	if err == nil {
		err = db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = $1 AND has_schema_privilege(oid, $2::text, 'USAGE'))`,
			prefix+registry.API, o.Schema).Scan(&readable)
	}
	switch {
	case err != nil:
		f.add(check, Failed, "read the server's log", "%v", err)
	case !own || superuser:
		f.add(check, Warning, "give it an ordinary role of its own, as `muster database setup` does", "it belongs to %s, so the services are not kept apart", role)
	case !readable:
		f.add(check, Failed, fixSetup, "role %s is missing, or may not read its views", prefix+registry.API)
	}
	f.otherwiseOK(check, "it belongs to %s", role)
	return err == nil
}

// checkMigrations says whether the owner's views are there to be read.
func (f *findings) checkMigrations(ctx context.Context, db *database.DB, o service.Definition) bool {
	check := "migrations " + o.Schema
	wanted, err := database.LatestVersion(o.Migrations)
	var applied int64
	if err == nil {
		err = db.QueryRow(ctx, "SELECT version FROM "+o.Schema+".v1_migrations").Scan(&applied)
	}
	switch {
	case database.HasCode(err, "42501"):
		f.add(check, Skipped, "log in as the api role, or another member of the reader role", "this role may not read the views")
	case err != nil && !database.IsMissingSchema(err):
		f.add(check, Failed, "read the server's log", "%v", err)
	case applied < wanted:
		f.add(check, Failed, "run `muster-"+o.Name+" migrate`", "the schema is at version %d and needs %d", applied, wanted)
	case applied > wanted:
		f.add(check, Warning, "upgrade this command", "the schema is at version %d, and this release knows only %d", applied, wanted)
	}
	f.otherwiseOK(check, "version %d", applied)
	return err == nil && applied >= wanted
}

func (f *findings) checkGaps(ctx context.Context, db *database.DB, o service.Definition) {
	var (
		count  int
		latest string
	)
	err := db.QueryRow(ctx, `SELECT count(*), coalesce((array_agg(topic || ': ' || detail ORDER BY noticed_at DESC))[1], '')
		FROM `+o.Schema+`.v1_gaps WHERE noticed_at > now() - interval '7 days'`).Scan(&count, &latest)
	switch check := "gaps " + o.Schema; {
	case err != nil:
		f.add(check, Failed, "read the server's log", "%v", err)
	case count > 0:
		f.add(check, Warning, "restart the agents, which then report everything again; see "+o.Schema+".v1_gaps",
			"times that records went unread in the last 7 days: %d; the latest is %s", count, latest)
	}
}

func (f *findings) checkAgents(ctx context.Context, db *database.DB) {
	const check = "agent clocks"
	var (
		backend  string
		skew     time.Duration
		measured int
	)
	err := database.Each(ctx, db, `SELECT name, clock_skew FROM nodestate.v1_backends WHERE online AND retired_at IS NULL AND clock_skew IS NOT NULL ORDER BY name`,
		nil, []any{&backend, &skew}, func() error {
			measured++
			f.judgeClock(check, "backend "+backend, "the gateway's", skew)
			return nil
		})
	if err != nil {
		f.add(check, Failed, "read the server's log", "%v", err)
	}
	f.otherwiseOK(check, "measured, and within %v of the gateway's: %d", tolerableSkew, measured)
}
