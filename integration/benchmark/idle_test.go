package benchmark

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/procfs"

	"example.com/muster/integration/internal/stack"
)

const (
	idleTransactions = "an idle trial: transactions a second"
	idleCPU          = "an idle trial with its PostgreSQL, in % of a core"
)

// BenchmarkIdle measures a trial that has never had a report beside one whose agents have gone quiet, and records the worse.
func BenchmarkIdle(b *testing.B) {
	// Consumers check less often after 30 s without records. The window holds one turn of each frequent chore.
	const settle, window = 45 * time.Second, time.Minute
	trials := []idleTrial{startIdleTrial(b, "no reports"), startIdleTrial(b, "a quiet fleet")}
	trials[1].CLI(b, "simulate", "--nodes=70", "--duration=5s", "--first-failure=1h", "--failure-interval=0").Output(b)
	time.Sleep(settle)
	for range *runs {
		var before []idleCost
		for _, trial := range trials {
			before = append(before, trial.cost(b))
		}
		time.Sleep(window)
		var transactions, cpu float64
		for i, trial := range trials {
			after := trial.cost(b)
			seconds := after.at.Sub(before[i].at).Seconds()
			rate := (after.transactions - before[i].transactions) / seconds
			own, postgres := 100*(after.cpu-before[i].cpu)/seconds, 100*(after.postgresCPU-before[i].postgresCPU)/seconds
			b.Logf("%s: %.1f transactions a second; %% of a core: trial %.2f, PostgreSQL %.2f", trial.name, rate, own, postgres)
			transactions, cpu = max(transactions, rate), max(cpu, own+postgres)
		}
		figures.add(idleTransactions, transactions)
		figures.add(idleCPU, cpu)
	}
}

type idleTrial struct {
	*stack.Trial
	name        string
	db          *pgx.Conn
	postgresPID int
}

func startIdleTrial(b *testing.B, name string) idleTrial {
	trial := idleTrial{Trial: stack.StartTrial(b, stack.TrialConfig{}), name: name}
	lines := func(path string) []string {
		text, err := os.ReadFile(filepath.Join(trial.DataDir, "postgres", path))
		must(b, err)
		return strings.Split(string(text), "\n")
	}
	postmaster := lines("data/postmaster.pid")
	const pidLine, portLine = 0, 3
	var err error
	trial.postgresPID, err = strconv.Atoi(postmaster[pidLine])
	must(b, err)
	trial.db, err = pgx.Connect(b.Context(),
		fmt.Sprintf("host=127.0.0.1 port=%s user=postgres dbname=postgres password=%s", postmaster[portLine], lines("password")[0]))
	must(b, err)
	b.Cleanup(func() { _ = trial.db.Close(b.Context()) })
	return trial
}

// An idleCost is what a trial has used so far. CPU is in seconds.
type idleCost struct {
	at                             time.Time
	transactions, cpu, postgresCPU float64
}

func (t idleTrial) cost(b *testing.B) idleCost {
	process, err := procfs.NewProc(t.PID())
	must(b, err)
	stat, err := process.Stat()
	must(b, err)
	cost := idleCost{at: time.Now(), cpu: stat.CPUTime(), postgresCPU: cpuSeconds(b, map[string]int{"": t.postgresPID})[""]}
	must(b, t.db.QueryRow(b.Context(), `SELECT sum(xact_commit + xact_rollback) FROM pg_stat_database`).Scan(&cost.transactions))
	return cost
}
