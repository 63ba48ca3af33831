package storytest

import (
	"context"
	"log/slog"

	"google.golang.org/grpc"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/taskfailure/internal/quarantine"
	"example.com/muster/services/taskfailure/internal/quarantine/rule"
)

// Strict flags a node after little trouble, and has room for one in quarantine.
var Strict = quarantine.Settings{Thresholds: rule.Thresholds{Within: Century, Dropouts: 2, Workflows: 3}, MaxNodes: 1}

// Manager returns one with the story's present settings.
func (s *Story) Manager(settings quarantine.Settings) *quarantine.Manager {
	return &quarantine.Manager{
		Settings: settings,
		Gather:   s.Gather,
		FreshFor: s.FreshFor,
		Outbox:   s.Tables.Outbox,
		Log:      slog.New(slog.DiscardHandler),
		Cordons:  &fakeCordons{state: &s.NodeState},
		Audit:    &fakeAudit{state: &s.NodeState},
		CatchUp:  CaughtUp,
	}
}

// Flags reviews and cordons nodes. It then gives each flagged one, with its reason and its quarantine.
func (s *Story) Flags(settings quarantine.Settings) []string {
	s.T.Helper()
	manager := s.Manager(settings)
	s.passIfDue(manager.ReviewsDue(), manager.ReviewFlags)
	s.passIfDue(manager.CordonsDue(), manager.CordonFlagged)
	return s.Rows(`
		SELECT concat_ws(' ', hostname, split_part(reason, ' within', 1), nullif(quarantine, ''))
		FROM taskfailure.v1_flagged_nodes WHERE backend = $1 ORDER BY 1`)
}

// NodeState records what quarantine asks of node-state.
type NodeState struct {
	// CordonError, if set, is the answer to every cordon.
	CordonError error
	Uncordoned  []string
	// Audited holds the outcome of each audit entry.
	Audited []string
}

type fakeCordons struct {
	musterv1.FleetServiceClient
	state *NodeState
}

func (f *fakeCordons) CordonNode(
	context.Context, *musterv1.CordonNodeRequest, ...grpc.CallOption,
) (*musterv1.CordonNodeResponse, error) {
	if f.state.CordonError != nil {
		return nil, f.state.CordonError
	}
	return &musterv1.CordonNodeResponse{Cordon: &musterv1.Cordon{By: quarantine.Caller}}, nil
}

func (f *fakeCordons) UncordonNode(
	_ context.Context, req *musterv1.UncordonNodeRequest, _ ...grpc.CallOption,
) (*musterv1.UncordonNodeResponse, error) {
	f.state.Uncordoned = append(f.state.Uncordoned, req.GetHostname())
	return &musterv1.UncordonNodeResponse{Changed: true}, nil
}

type fakeAudit struct {
	musterv1.NodeStateServiceClient
	state *NodeState
}

func (*fakeAudit) OpenAuditEntry(
	context.Context, *musterv1.OpenAuditEntryRequest, ...grpc.CallOption,
) (*musterv1.OpenAuditEntryResponse, error) {
	return &musterv1.OpenAuditEntryResponse{}, nil
}

func (f *fakeAudit) CloseAuditEntry(
	_ context.Context, req *musterv1.CloseAuditEntryRequest, _ ...grpc.CallOption,
) (*musterv1.CloseAuditEntryResponse, error) {
	f.state.Audited = append(f.state.Audited, req.GetOutcome())
	return &musterv1.CloseAuditEntryResponse{}, nil
}
