package database

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// keepStatementsIfDirect has a connection prepare each statement once, if it leads straight to PostgreSQL.
// Behind a pooler, the next transaction may get another session. A pooler gives its clients a process id
// of its own making, by which it is known.
func keepStatementsIfDirect(ctx context.Context, config *pgx.ConnConfig) error {
	trial, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer trial.Close(ctx)
	ctx, cancel := context.WithTimeout(ctx, config.ConnectTimeout)
	defer cancel()
	var pid uint32
	// A pooler with no session to spare leaves this unanswered.
	if trial.QueryRow(ctx, "SELECT pg_backend_pid()", pgx.QueryExecModeSimpleProtocol).Scan(&pid) == nil && pid == trial.PgConn().PID() {
		config.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement
		// Otherwise PostgreSQL might settle on a plan that it made for an empty table.
		config.RuntimeParams["plan_cache_mode"] = "force_custom_plan"
	}
	return nil
}

// plansLastFor bounds how far tables can outgrow the plans that were made for them.
const plansLastFor = 5 * time.Second

// reusePlans is the SQL by which a transaction uses the connection's recent plans.
func reusePlans(conn *pgx.Conn, now time.Time) string {
	const reuse, key = "SET LOCAL plan_cache_mode = force_generic_plan", "plans discarded at"
	notes := conn.PgConn().CustomData()
	if at, _ := notes[key].(time.Time); now.Sub(at) < plansLastFor {
		return reuse
	}
	notes[key] = now
	return reuse + "; DISCARD PLANS"
}
