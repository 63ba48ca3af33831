package store_test

import (
	"testing"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/rule"
	"example.com/muster/services/nodestate/internal/store"
)

func TestOnlyADecisionEndsACordon(t *testing.T) {
	tables := newTables(t)
	decide := func(d rule.Decision) (outcome store.CordonOutcome) {
		ownertest.Must(t, tables.InTx(t.Context(), func(tx *outbox.Tx) (err error) {
			outcome, err = store.Decide(t.Context(), tx, fleet.NodeKey{Backend: "b", Hostname: "n"}, d)
			return err
		}))
		return outcome
	}
	drain := rule.Decision{Cordon: rule.Cordon{By: "ada", Reason: "fan", Drain: true}}
	ownertest.Expect(t, "a node never reported is known", false, decide(drain).Known)

	tables.Send(t, update("b", 1, "n", "a"))
	ownertest.Expect(t, "a drain changes something", true, decide(drain).Changed)
	ownertest.Expect(t, "its repeat changes something", false, decide(drain).Changed)
	kept := decide(rule.Decision{Cordon: rule.Cordon{By: "robot", Reason: "flaky"}, KeepExisting: true})
	ownertest.Expect(t, "whose cordon is kept", "ada", kept.Cordon.GetBy())
	weaker := decide(rule.Decision{Cordon: rule.Cordon{By: "bo", Reason: "look"}})
	ownertest.Expect(t, "after a cordon: changed, and still draining", []bool{false, true}, []bool{weaker.Changed, weaker.Cordon.GetDrain()})

	tables.Send(t, update("b", 2, "n", "b"))
	tables.Send(t, deletion("b", 3, "n"))
	// Everything that can expire has.
	prune := owner.Prune(-100*365*24*time.Hour, store.Sweeps(time.Hour))
	for cursor, first := []string(nil), true; first || len(cursor) > 0; first = false {
		ownertest.Must(t, tables.InTx(t.Context(), func(tx *outbox.Tx) (err error) {
			cursor, err = prune(t.Context(), tx, cursor)
			return err
		}))
	}
	tables.Send(t, update("b", 4, "n", "c"))
	ownertest.Expect(t, "an uncordon changes something", true, decide(rule.Decision{Cordon: rule.Cordon{By: "bo"}, Lift: true}).Changed)
	ownertest.Expect(t, "its repeat changes something", false, decide(rule.Decision{Lift: true}).Changed)

	ownertest.Expect(t, "the records",
		[]string{"added a ", "changed a fan", "changed b fan", "removed b fan", "added c fan", "changed c "},
		xslices.Map(published(t, tables), func(c *musterv1.NodeChange) string {
			return c.GetKind() + " " + c.GetNode().GetLabels()["v"] + " " + c.GetNode().GetCordon().GetReason()
		}))
	history, err := database.Values[string](t.Context(), tables.DB, `SELECT concat_ws(' ', kind, actor) FROM nodestate.v1_node_history ORDER BY revision`)
	ownertest.Must(t, err)
	ownertest.Expect(t, "the history", []string{"added", "draining ada", "changed", "removed", "added", "uncordoned bo"}, history)
}
