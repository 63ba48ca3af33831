package database

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/storage/pgtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openOneConnection(t *testing.T) *DB {
	db, err := Open(t.Context(), Config{URL: pgtest.NewDatabase(t) + "&pool_max_conns=1"}, "test", "example")
	must(t, err)
	t.Cleanup(db.Close)
	return db
}

func TestOnlySmallTransactionsReusePlans(t *testing.T) {
	db := openOneConnection(t)
	const query = `SELECT count(*) FROM pg_class WHERE oid = $1`
	run := func(tx pgx.Tx) error { return tx.QueryRow(t.Context(), query, 1).Scan(nil) }
	for range 10 {
		must(t, db.InTx(t.Context(), run))
	}
	for range 3 {
		must(t, db.InSmallTx(t.Context(), run))
	}
	must(t, db.QueryRow(t.Context(), query, 1).Scan(nil))
	var reused, planned int
	must(t, db.QueryRow(t.Context(), `SELECT generic_plans, custom_plans FROM pg_prepared_statements WHERE statement = $1`, query).Scan(&reused, &planned))
	if reused != 3 || planned != 11 {
		t.Errorf("%d runs reused a plan, and %d made their own", reused, planned)
	}
}

func TestAPlanForAnEmptyTableDoesNotLast(t *testing.T) {
	conn, err := openOneConnection(t).Acquire(t.Context())
	must(t, err)
	defer conn.Release()
	exec := func(sql string) {
		_, err := conn.Exec(t.Context(), sql)
		must(t, err)
	}
	exec(`CREATE TABLE grows (id int PRIMARY KEY, n int) WITH (autovacuum_enabled = false); ANALYZE grows;
		PREPARE find AS SELECT n FROM grows WHERE id = 1`)
	began := time.Now().Add(time.Hour)
	scansAfter := func(passed time.Duration) bool {
		must(t, discardOldPlans(t.Context(), conn.Conn(), began.Add(passed), time.Minute))
		plan, err := Values[string](t.Context(), conn, "EXPLAIN EXECUTE find", pgx.QueryExecModeSimpleProtocol)
		must(t, err)
		return strings.HasPrefix(plan[0], "Seq Scan")
	}
	whenEmpty := scansAfter(0)
	exec(`INSERT INTO grows SELECT generate_series(1, 10000)`)
	if soon, later := scansAfter(plansLastFor/2), scansAfter(plansLastFor); !whenEmpty || !soon || later {
		t.Errorf("the table is scanned when empty: %v, soon after it has grown: %v, later: %v", whenEmpty, soon, later)
	}
}

func TestAConnectionAnswersUntilItIsEnded(t *testing.T) {
	db := openOneConnection(t)
	conn, err := pgx.ConnectConfig(t.Context(), db.Config().ConnConfig)
	must(t, err)
	defer conn.Close(t.Context())
	if !answers(t.Context(), conn, time.Minute) {
		t.Error("a sound connection did not answer")
	}
	_, err = db.Exec(t.Context(), "SELECT pg_terminate_backend($1, 60000)", conn.PgConn().PID())
	must(t, err)
	if answers(t.Context(), conn, time.Minute) {
		t.Error("an ended connection answered")
	}
}
