package nodes_test

import (
	"testing"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/nodes"
	"example.com/muster/services/nodestate/internal/nodes/rule"
	"example.com/muster/services/nodestate/internal/nodestatetest"
)

func TestOnlyACommandEndsACordon(t *testing.T) {
	tables := nodestatetest.New(t)
	cordon := func(command rule.CordonCommand) (outcome nodes.CordonOutcome) {
		ownertest.Must(t, tables.InTx(t.Context(), func(tx *outbox.Tx) (err error) {
			outcome, err = nodes.ApplyCordon(t.Context(), tx, fleet.NodeKey{Backend: "b", Hostname: "n"}, command)
			return err
		}))
		return outcome
	}
	drain := rule.CordonCommand{Cordon: rule.Cordon{By: "ada", Reason: "fan", Drain: true}}
	ownertest.Expect(t, "a node never reported is known", false, cordon(drain).Known)

	tables.Send(t, nodestatetest.Update("b", 1, "n", "a"))
	ownertest.Expect(t, "a drain changes something", true, cordon(drain).Changed)
	ownertest.Expect(t, "its repeat changes something", false, cordon(drain).Changed)
	kept := cordon(rule.CordonCommand{Cordon: rule.Cordon{By: "robot", Reason: "flaky"}, KeepExisting: true})
	ownertest.Expect(t, "whose cordon is kept", "ada", kept.Cordon.GetBy())
	weaker := cordon(rule.CordonCommand{Cordon: rule.Cordon{By: "bo", Reason: "look"}})
	ownertest.Expect(t, "after a cordon: changed, and still draining",
		[]bool{false, true}, []bool{weaker.Changed, weaker.Cordon.GetDrain()})

	tables.Send(t, nodestatetest.Update("b", 2, "n", "b"))
	tables.Send(t, nodestatetest.Delete("b", 3, "n"))
	// Everything that can expire has.
	prune(t, tables, -100*365*24*time.Hour, time.Hour)
	tables.Send(t, nodestatetest.Update("b", 4, "n", "c"))
	lifted := cordon(rule.CordonCommand{Cordon: rule.Cordon{By: "bo"}, Lift: true})
	ownertest.Expect(t, "an uncordon changes something", true, lifted.Changed)
	ownertest.Expect(t, "its repeat changes something", false, cordon(rule.CordonCommand{Lift: true}).Changed)

	ownertest.Expect(t, "the records",
		[]string{"added a ", "changed a fan", "changed b fan", "removed b fan", "added c fan", "changed c "},
		xslices.Map(published(t, tables), func(c *musterv1.NodeChange) string {
			return c.GetKind() + " " + c.GetNode().GetLabels()["v"] + " " + c.GetNode().GetCordon().GetReason()
		}))
	history, err := database.Values[string](t.Context(), tables.DB, `
		SELECT concat_ws(' ', kind, actor) FROM nodestate.v1_node_history ORDER BY revision`)
	ownertest.Must(t, err)
	ownertest.Expect(t, "the history", []string{"added", "draining ada", "changed", "removed", "added", "uncordoned bo"}, history)
}
