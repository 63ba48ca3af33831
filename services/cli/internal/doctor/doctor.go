// Package doctor checks an installation's Kafka, PostgreSQL and clocks, and says what to fix. It changes nothing.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/kafka"
)

// A Status is the outcome of a check.
type Status string

// The statuses. Only Failed means that reports are, or will be, held up or lost.
const (
	OK      Status = "ok"
	Skipped Status = "skipped"
	Warning Status = "warning"
	Failed  Status = "failed"
)

// A Finding is one thing that the doctor saw. Unless it is OK, it has a Fix.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix"`
}

type findings []Finding

func (f *findings) add(check string, status Status, fix, format string, args ...any) {
	*f = append(*f, Finding{Check: check, Status: status, Detail: fmt.Sprintf(format, args...), Fix: fix})
}

// otherwiseOK adds an OK finding unless the check already has one.
func (f *findings) otherwiseOK(check, format string, args ...any) {
	if !slices.ContainsFunc(*f, func(found Finding) bool { return found.Check == check }) {
		f.add(check, OK, "", format, args...)
	}
}

// Check checks an installation. Either of cluster and db may be nil, which skips its checks.
func Check(ctx context.Context, cluster *kafka.Cluster, db *database.DB, owners []service.Definition) []Finding {
	var (
		ofKafka, ofPostgres findings
		both                sync.WaitGroup
	)
	both.Go(func() { ofKafka.checkKafka(ctx, cluster) })
	both.Go(func() { ofPostgres.checkPostgres(ctx, db, owners) })
	both.Wait()
	return append(ofKafka, ofPostgres...)
}

// tolerableSkew is well above what NTP leaves, and what a measurement over a network adds.
const tolerableSkew = 2 * time.Second

const fixClock = "run NTP on both hosts"

// checkClock reports a clock that is ahead of another by skew, if that is too much.
func (f *findings) checkClock(check, whose, other string, skew time.Duration) {
	if skew.Abs() <= tolerableSkew {
		return
	}
	direction := "ahead of"
	if skew < 0 {
		direction = "behind"
	}
	status := Warning
	if skew.Abs() > report.DefaultMaxAhead {
		status = Failed
	}
	f.add(check, status, fixClock, "the clock of %s is %v %s %s", whose, skew.Abs().Round(time.Second), direction, other)
}
