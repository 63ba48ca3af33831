package nodes_test

import (
	"fmt"
	"slices"
	"testing"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/nodestatetest"
)

// stateInputs are all that a node's state depends on, as agents and people give it.
type stateInputs struct {
	Removed, BackendOffline, Available, Ready, CordonedInKubernetes, CordonedInMuster bool
}

func allStateInputs() []stateInputs {
	all := make([]stateInputs, 1<<6)
	for i := range all {
		in := &all[i]
		fields := []*bool{&in.Removed, &in.BackendOffline, &in.Available, &in.Ready, &in.CordonedInKubernetes, &in.CordonedInMuster}
		for bit, field := range fields {
			*field = i&(1<<bit) != 0
		}
	}
	return all
}

// create makes a node with the inputs, alone in a new backend, and returns the node's status.
func (in stateInputs) create(t *testing.T, tables *nodestatetest.Tables, backend string) fleet.NodeStatus {
	body := &operatorpb.UpdateNodeBody{Hostname: "n", Available: in.Available, Taints: []*operatorpb.Taint{{Key: "other"}}}
	if in.Ready {
		body.Conditions = []string{fleet.ReadyCondition}
	}
	if in.CordonedInKubernetes {
		body.Taints = append(body.Taints, &operatorpb.Taint{Key: fleet.CordonTaint})
	}
	tables.Send(t, nodestatetest.Report(backend, 1, body))
	if in.CordonedInMuster {
		_, err := tables.Nodes.CordonNode(t.Context(), &musterv1.CordonNodeRequest{Backend: backend, Hostname: "n", Reason: "fan"})
		ownertest.Must(t, err)
	}
	if in.Removed {
		tables.Send(t, nodestatetest.Delete(backend, 2, "n"))
	}
	if in.BackendOffline {
		_, err := tables.DB.Exec(t.Context(), `UPDATE nodestate.backends SET online = false WHERE name = $1`, backend)
		ownertest.Must(t, err)
	}
	return fleet.NodeStatus{
		Removed:        in.Removed,
		BackendOffline: in.BackendOffline,
		Available:      in.Available,
		Unready:        fleet.IsUnready(in.Available, body.GetConditions()),
		Cordoned:       in.CordonedInKubernetes || in.CordonedInMuster,
	}
}

func TestTheViewAndNodeChangesGiveTheRulesState(t *testing.T) {
	tables := nodestatetest.New(t)
	seen := map[fleet.NodeState]bool{}
	for _, in := range allStateInputs() {
		backend := ownertest.NewBackend()
		want := in.create(t, tables, backend).State()
		seen[want] = true

		inView, err := database.Values[fleet.NodeState](t.Context(), tables.DB, `
			SELECT state FROM nodestate.v1_nodes WHERE backend = $1`, backend)
		ownertest.Must(t, err)
		ownertest.Expect(t, fmt.Sprintf("the view's state for %+v", in), []fleet.NodeState{want}, inView)

		changes := published(t, tables)
		node := changes[len(changes)-1].GetNode()
		isCordon := func(taint *operatorpb.Taint) bool { return taint.GetKey() == fleet.CordonTaint }
		status := fleet.NodeStatus{
			Removed:        !node.GetExists(),
			BackendOffline: in.BackendOffline, // A node-change does not say.
			Available:      node.GetAvailable(),
			Unready:        fleet.IsUnready(node.GetAvailable(), node.GetConditions()),
			Cordoned:       node.GetCordon() != nil || slices.ContainsFunc(node.GetTaints(), isCordon),
		}
		ownertest.Expect(t, fmt.Sprintf("the published state for %+v", in), want, status.State())
	}
	ownertest.Expect(t, "the number of states seen", len(fleet.NodeStates), len(seen))
}
