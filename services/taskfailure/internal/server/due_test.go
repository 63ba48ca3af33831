package server_test

import (
	"testing"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/taskfailure/internal/attempts"
	"example.com/muster/services/taskfailure/internal/changedruns"
	"example.com/muster/services/taskfailure/internal/incidents"
	"example.com/muster/services/taskfailure/internal/server"
	"example.com/muster/services/taskfailure/internal/storytest"
	"example.com/muster/services/taskfailure/internal/webhooks"
)

func TestOnlyABatchThatChangesABackendWakesTheAgenda(t *testing.T) {
	s := storytest.New(t, storytest.NewTables(t))
	writer := attempts.Writer{Written: loop.NewSignal()}
	wakes := func(batch consume.Batch) bool {
		ownertest.Must(t, s.Tables.InTx(t.Context(), func(tx *outbox.Tx) error { return server.Apply(writer)(t.Context(), tx, batch) }))
		return len(writer.Written) > 0
	}
	s.Tell(s.Node(1, "n", "ready"))
	ownertest.Expect(t, "a healthy node wakes it", false, wakes(s.Node(2, "n", "ready")))
	ownertest.Expect(t, "a pod wakes it", true, wakes(s.Pod(3, "t", "n", "RUNNING")))
}

// A story runs a pass only when it is due, so the other tests show that no work is missed.
func TestNothingStaysDueOnceItsWorkIsDone(t *testing.T) {
	s := storytest.New(t, storytest.NewTables(t))
	s.AddWebhook("all", &musterv1.WebhookFilter{})
	s.Tell(s.Pod(1, "t", "n", "RUNNING"), s.Dropout(10, "n"), s.Dropout(500, "n"))
	settings := storytest.Strict
	settings.Enabled = true
	ownertest.Expect(t, "the flags", 1, len(s.Flags(settings)))
	for range 3 {
		s.Tell()
	}

	ownertest.Expect(t, "a delivery is due", true, s.IsDue(webhooks.DeliveriesDue))
	claimed, err := webhooks.ClaimDeliveries(t.Context(), s.Tables.DB, s.Backend+".all", time.Hour)
	ownertest.Must(t, err)
	for name, due := range map[string]owner.Due{
		"losses":     attempts.LossesDue,
		"runs":       changedruns.Due,
		"grouping":   incidents.GroupingDue,
		"messages":   s.Notifier().MessagesDue(),
		"deliveries": webhooks.DeliveriesDue,
		"unused":     webhooks.UnusedDue,
		"reviews":    s.Manager(settings).ReviewsDue(),
		"cordons":    s.Manager(settings).CordonsDue(),
	} {
		ownertest.Expect(t, name+" is due", false, s.IsDue(due))
	}

	ownertest.Must(t, claimed[0].RecordAttempt(t.Context(), s.Tables.DB, "", 0))
	ownertest.Expect(t, "the incident's next message is due", true, s.IsDue(webhooks.DeliveriesDue))
}

func TestTheWaitForARemovedNodeIsDueAtItsEnd(t *testing.T) {
	s := storytest.New(t, storytest.NewTables(t))
	s.Tell(s.Removal(1, "n"), s.Pod(2, "t", "n", "RUNNING"))
	var timers attempts.TimerRunner
	ownertest.Expect(t, "a wait that is over is due", true, s.IsDue(timers.RemovedNodesDue()))
	timers.ReturnWithin = time.Hour
	ownertest.Expect(t, "a wait that goes on is due", false, s.IsDue(timers.RemovedNodesDue()))
}
