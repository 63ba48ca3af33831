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

// plansLastFor bounds how far tables can outgrow the plans that were made for them. Plans are kept by
// small transactions, and for any statement without parameters, whatever plan_cache_mode says.
const plansLastFor = 10 * time.Second

// discardOldPlans is called before a connection is lent.
func discardOldPlans(ctx context.Context, conn *pgx.Conn, now time.Time, timeout time.Duration) error {
	const key = "oldest plan"
	notes := conn.PgConn().CustomData()
	since, isUsed := notes[key].(time.Time)
	if isUsed && now.Sub(since) < plansLastFor {
		return nil
	}
	notes[key] = now
	if !isUsed {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := conn.Exec(ctx, "DISCARD PLANS")
	return err
}
