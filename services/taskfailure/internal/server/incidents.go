package server

import (
	"context"
	"time"

	"github.com/spf13/pflag"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/registry"
	"example.com/muster/services/taskfailure/internal/store"
	"example.com/muster/services/taskfailure/internal/webhook"
)

// IncidentSettings are the flags for incidents, and for what is done about them.
type IncidentSettings struct {
	incidents store.Incidents
	flags     store.Flags
	retries   webhook.Retries
	webURL    webURL
}

// Bind declares the flags.
func (s *IncidentSettings) Bind(flags *pflag.FlagSet) {
	const most = 1_000_000
	settings.Duration(flags, &s.incidents.Window, "incident-window", 2*time.Minute, "longest gap between failures of one incident")
	settings.Duration(flags, &s.incidents.Longest, "incident-longest", time.Hour, "time from an incident's start after which failures begin a new one")
	settings.Duration(flags, &s.incidents.Gather, "incident-gather", 30*time.Second, "wait for related failures before a webhook is told or a node is flagged; it doubles between an incident's messages")
	settings.Duration(flags, &s.incidents.Fresh, "incident-fresh-for", 30*time.Minute, "age after which a failure that is heard of notifies nobody and flags no node")
	settings.Duration(flags, &s.flags.Within, "flag-within", settings.Day, "how far back a node's failures count towards flagging it")
	settings.Int(flags, &s.flags.Dropouts, "flag-dropouts", 3, 1, most, "flag a node that has this many faults")
	settings.Int(flags, &s.flags.Workflows, "flag-workflows", 5, 1, most, "flag a node that fails this many different workflows with no success in between, if they point at the node")
	flags.BoolVar(&s.flags.Quarantine, "quarantine", false, "cordon nodes as they are flagged")
	settings.Int(flags, &s.flags.MostQuarantined, "quarantine-max-nodes", 3, 1, most, "most nodes of one backend in quarantine at a time")
	flags.Var(&s.webURL, "web-url", "address at which people open Muster's page, for links in webhooks' messages")
	settings.Duration(flags, &s.retries.First, "webhook-retry-after", 5*time.Second, "wait before a webhook's first retry; it doubles, up to an hour")
	settings.Duration(flags, &s.retries.For, "webhook-retry-for", settings.Day, "how long a webhook's message is retried")
}

// incidentServer implements the commands of IncidentService, and the loops behind it.
type incidentServer struct {
	musterv1.UnimplementedIncidentServiceServer
	*owner.Owner
	IncidentSettings
	env *service.Env
	// Both are node-state.
	cordons musterv1.FleetServiceClient
	audit   musterv1.NodeStateServiceClient

	couriers couriers
	stopping func() bool
}

func (s IncidentSettings) newServer(ctx context.Context, env *service.Env, o *owner.Owner) *incidentServer {
	s.incidents.Outbox = o.Outbox
	nodeState := env.Peers[registry.NodeState]
	return &incidentServer{
		Owner: o, IncidentSettings: s, env: env, stopping: func() bool { return ctx.Err() != nil },
		cordons: musterv1.NewFleetServiceClient(nodeState), audit: musterv1.NewNodeStateServiceClient(nodeState),
	}
}

func (s *incidentServer) loops() []loop.Loop {
	interval := min(time.Second, s.incidents.Gather)
	review := func(ctx context.Context) (bool, error) { return s.incidents.ReviewFlags(ctx, s.flags) }
	loops := []loop.Loop{
		{Action: "group failures", Interval: interval, Yields: loop.Always, Pass: s.incidents.Settle},
		{Action: "announce incidents", Interval: interval, Pass: s.incidents.Announce},
		{Action: "deliver webhooks", Interval: interval, Pass: s.deliver},
		{Action: "flag nodes", Interval: interval, Yields: loop.Always, Pass: review},
	}
	if s.flags.Quarantine {
		loops = append(loops, loop.Loop{Action: "quarantine nodes", Interval: interval, Pass: s.quarantine})
	}
	return loops
}
