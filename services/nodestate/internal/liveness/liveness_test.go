package liveness_test

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/liveness"
	"example.com/muster/services/nodestate/internal/liveness/rule"
	"example.com/muster/services/nodestate/internal/nodestatetest"
	"example.com/muster/services/registry"
)

func TestMain(m *testing.M) { ownertest.Main(m) }

type fixture struct {
	t      *testing.T
	tables *nodestatetest.Tables
	server *liveness.Server
}

func newFixture(t *testing.T) fixture {
	tables := nodestatetest.New(t)
	return fixture{t, tables, &liveness.Server{
		DB:      tables.DB,
		Log:     slog.New(slog.DiscardHandler),
		Clock:   rule.Clock{OutageAfter: 5 * time.Minute, OfflineAfter: 10 * time.Minute, MassPercent: 55},
		CatchUp: nodestatetest.CatchUp,
	}}
}

// receivedNow dates reports by the real clock, which the timers go by.
func receivedNow(reports ...report.Report) []report.Report {
	for i := range reports {
		reports[i].Received = time.Now()
	}
	return reports
}

// contact records a heartbeat and the backends' contacts, and then ticks.
func (f fixture) contact(backends ...string) {
	reports := []report.Report{{Heartbeat: &musterv1.GatewayHeartbeat{RunId: "g", Interval: durationpb.New(time.Minute)}}}
	for _, backend := range backends {
		reports = append(reports, report.Report{Backend: backend, Contact: &musterv1.Contact{ClockSkew: durationpb.New(time.Second)}})
	}
	f.tables.Send(f.t, receivedNow(reports...)...)
	_, err := f.server.Loop().Pass(f.t.Context())
	ownertest.Must(f.t, err)
}

// listenForAnHour dates everything back, as if Muster had been listening to silence for an hour.
func (f fixture) listenForAnHour() {
	for _, update := range []string{
		`reading SET since = since - interval '1 hour'`,
		`gateways SET first_seen_at = first_seen_at - interval '1 hour'`,
		`nodes SET state_since = state_since - interval '1 hour'`,
		`backends SET online_since = online_since - interval '1 hour', last_heard_at = last_heard_at - interval '1 hour'`,
	} {
		_, err := f.tables.DB.Exec(f.t.Context(), `UPDATE nodestate.`+update)
		ownertest.Must(f.t, err)
	}
}

func (f fixture) values(sql string) []string {
	values, err := database.Values[string](f.t.Context(), f.tables.DB, sql)
	ownertest.Must(f.t, err)
	return values
}

func TestASilentBackendGoesOfflineAndReturns(t *testing.T) {
	f := newFixture(t)
	const online = `SELECT name FROM nodestate.v1_backends WHERE online ORDER BY name`
	offlinePeriods := func() []string {
		resp, err := f.server.ListOfflinePeriods(t.Context(), nil)
		ownertest.Must(t, err)
		return xslices.Map(resp.GetPeriods(), func(p *musterv1.OfflinePeriod) string {
			if p.GetEndTime() == nil {
				return p.GetBackend() + " open"
			}
			return fmt.Sprint(p.GetBackend(), " ", p.GetEndTime().AsTime().Sub(p.GetStartTime().AsTime()).Round(time.Hour))
		})
	}
	f.contact("a", "b")
	f.listenForAnHour()
	f.contact("a")
	ownertest.Expect(t, "online after the silence", []string{"a"}, f.values(online))
	ownertest.Expect(t, "the periods after the silence", []string{"b open"}, offlinePeriods())
	f.contact("a", "b")
	ownertest.Expect(t, "online at the end", []string{"a", "b"}, f.values(online))
	ownertest.Expect(t, "the periods at the end", []string{"b 1h0m0s"}, offlinePeriods())
}

func TestABackendReturnsWhileNoGatewayIsKnown(t *testing.T) {
	f := newFixture(t)
	_, err := liveness.AddBackend(t.Context(), f.tables.DB, "b")
	ownertest.Must(t, err)
	f.tables.Send(t, receivedNow(report.Report{Backend: "b", Contact: &musterv1.Contact{}})...)
	_, err = f.server.Loop().Pass(t.Context())
	ownertest.Must(t, err)
	ownertest.Expect(t, "online", []string{"b"}, f.values(`SELECT name FROM nodestate.v1_backends WHERE online`))
}

func TestAbsentAndDeadNodesAreTimed(t *testing.T) {
	f := newFixture(t)
	unready := func(backend string) report.Report {
		return nodestatetest.Report(backend, 1, &operatorpb.UpdateNodeBody{Hostname: "unready"})
	}
	f.tables.Send(t, receivedNow(
		unready("a"), nodestatetest.Update("a", 1, "fine", ""), nodestatetest.Delete("a", 2, "gone"), unready("broken"))...)
	f.contact("a", "broken")
	f.listenForAnHour()
	f.contact("a", "broken")

	absent, err := f.server.TimeAbsences(t.Context(), &musterv1.TimeAbsencesRequest{
		Nodes: []*musterv1.NodeRef{{Backend: "a", Hostname: "fine"}, {Backend: "a", Hostname: "gone"}},
	})
	ownertest.Must(t, err)
	ownertest.Expect(t, "absences", []string{"a/gone 2 1h0m0s"}, xslices.Map(absent.GetAbsences(), func(a *musterv1.Absence) string {
		removedAt := ownertest.Seconds(a.GetRemovedAt().AsTime())
		return fmt.Sprintf("%s %d %s", fleet.KeyOfRef(a.GetNode()), removedAt, a.GetCounted().AsDuration().Round(time.Hour))
	}))

	deadAfter := func(period time.Duration) []fleet.NodeKey {
		resp, err := f.server.ListDeadNodes(t.Context(), &musterv1.ListDeadNodesRequest{UnreadyFor: durationpb.New(period)})
		ownertest.Must(t, err)
		return xslices.Map(resp.GetNodes(), fleet.KeyOfRef)
	}
	ownertest.Expect(t, "dead after two hours", []fleet.NodeKey{}, deadAfter(2*time.Hour))
	ownertest.Expect(t, "dead after a minute", []fleet.NodeKey{{Backend: "a", Hostname: "unready"}}, deadAfter(time.Minute))
	ownertest.Expect(t, "backends with too many unready", []string{"broken"},
		f.values(`SELECT name FROM nodestate.backends WHERE mass_unready_at IS NOT NULL`))
}

func TestANameBelongsToOneCluster(t *testing.T) {
	f := newFixture(t)
	register := func(uid string) codes.Code {
		body := &operatorpb.InitBody{Name: "b", K8SUid: uid}
		_, err := f.server.RegisterBackend(t.Context(), &musterv1.RegisterBackendRequest{Backend: body})
		return status.Code(err)
	}
	accept := func() codes.Code {
		_, err := f.server.AcceptCluster(t.Context(), &musterv1.AcceptClusterRequest{Backend: "b"})
		return status.Code(err)
	}
	ownertest.Expect(t, "accepting for an unknown backend", codes.NotFound, accept())
	ownertest.Expect(t, "the first cluster", codes.OK, register("first"))
	ownertest.Expect(t, "the first cluster again", codes.OK, register("first"))
	ownertest.Expect(t, "accepting when none was refused", codes.FailedPrecondition, accept())
	ownertest.Expect(t, "the second cluster", codes.FailedPrecondition, register("second"))
	ownertest.Expect(t, "accepting it", codes.OK, accept())
	ownertest.Expect(t, "the second cluster again", codes.OK, register("second"))
	ownertest.Expect(t, "the first cluster now", codes.FailedPrecondition, register("first"))
}

func TestDirectivesCarryRulesCordonsAndLosses(t *testing.T) {
	f := newFixture(t)
	setRules := &musterv1.SetConditionRulesRequest{Backend: "b", Rules: map[string]string{"DiskPressure": "False"}}
	_, err := f.server.SetConditionRules(t.Context(), setRules)
	ownertest.Expect(t, "setting an unknown backend's rules", codes.NotFound, status.Code(err))

	body := &operatorpb.InitBody{Name: "b", EnforcesCordons: true}
	_, err = f.server.RegisterBackend(t.Context(), &musterv1.RegisterBackendRequest{Backend: body})
	ownertest.Must(t, err)
	_, err = f.server.SetConditionRules(t.Context(), setRules)
	ownertest.Must(t, err)
	gap := func(topic registry.Topic, at int) report.Report {
		return report.Report{Stamp: report.Stamp{Received: ownertest.At(at)}, Gap: &musterv1.Gap{Topic: string(topic)}}
	}
	f.tables.Send(t, nodestatetest.Update("b", 1, "n", ""), gap(registry.NodesTopic, 5), gap(registry.NodeChangesTopic, 9),
		gap(registry.TaskChangesTopic, 9), gap(registry.DevicesTopic, 9), gap(registry.DeviceChangesTopic, 9))
	_, err = f.tables.Nodes.CordonNode(t.Context(), &musterv1.CordonNodeRequest{Backend: "b", Hostname: "n", Reason: "fan", Drain: true})
	ownertest.Must(t, err)

	resp, err := f.server.GetDirectives(t.Context(), nil)
	ownertest.Must(t, err)
	ownertest.Expect(t, "rules", map[string]string{"DiskPressure": "False", "Ready": "True"}, resp.GetConditionRules()["b"].GetRules())
	ownertest.Expect(t, "the time to resync", ownertest.At(5), resp.GetResyncAt().AsTime())
	cordons := xslices.Map(resp.GetCordons()["b"].GetNodes(), func(c *operatorpb.NodeCordon) string {
		return fmt.Sprintf("%s %v %q", c.GetHostname(), c.GetDrain(), c.GetNote())
	})
	ownertest.Expect(t, "cordons", []string{`n true ": fan"`}, cordons)
}

func TestOnlyContactsAndHeartbeatsWakeTheLoop(t *testing.T) {
	f := newFixture(t)
	wakes := func(r report.Report) bool {
		f.server.Heard = loop.NewSignal()
		ownertest.Must(t, f.tables.InTx(t.Context(), func(tx *outbox.Tx) error {
			f.server.WakeFor(tx, []report.Report{r})
			return nil
		}))
		return len(f.server.Loop().Wake) > 0
	}
	ownertest.Expect(t, "a contact wakes it", true, wakes(report.Report{Contact: &musterv1.Contact{}}))
	ownertest.Expect(t, "a heartbeat wakes it", true, wakes(report.Report{Heartbeat: &musterv1.GatewayHeartbeat{}}))
	ownertest.Expect(t, "a message wakes it", false, wakes(report.Report{Message: &operatorpb.ListenerMessage{}}))
}
