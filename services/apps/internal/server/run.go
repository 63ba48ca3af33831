// Package server runs apps: its steps, and its RPCs for people and for nodes.
package server

import (
	"context"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/apps/internal/store"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/server/watch"
	"example.com/muster/services/registry"
)

// Settings are the flags of apps.
type Settings struct {
	owner.Settings
	MaxApplications int
	Telemetry       telemetrySettings
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	s.BindSchema(flags)
	settings.Int(flags, &s.MaxApplications, "max-applications", 20_000, 1, 1_000_000,
		"most applications, counting each node's telemetry")
	s.Telemetry.bind(flags)
}

// Server implements AppService. Its replicas hold nothing but their streams.
type Server struct {
	musterv1.UnimplementedAppServiceServer
	*owner.Owner
	// running ends when the service stops.
	running  context.Context
	settings *Settings
	hub      *hub
	// due is raised when some application needs a step.
	due       loop.Signal
	jobs      musterv1.JobServiceClient
	scheduler musterv1.SchedulerServiceClient
}

// Run runs until ctx ends.
func (s *Settings) Run(ctx context.Context, env *service.Env) error {
	o, err := owner.New(env, s.Settings)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	server := &Server{
		Owner:     o,
		running:   ctx,
		settings:  s,
		hub:       newHub(env.DB, env.Metrics),
		due:       loop.NewSignal(),
		jobs:      musterv1.NewJobServiceClient(env.Peers[registry.Scheduler]),
		scheduler: musterv1.NewSchedulerServiceClient(env.Peers[registry.Scheduler]),
	}
	rpcs := env.NewGRPCServer(env.PeerGuard(), grpc.MaxRecvMsgSize(jobs.MaxRequestBytes))
	musterv1.RegisterAppServiceServer(rpcs, server)
	musterv1.RegisterNodeServiceServer(rpcs, nodeServer{apps: server})
	if err := watch.Register(ctx, rpcs, env.Kafka, registry.AppChangesTopic); err != nil {
		return err
	}
	group.Go(func() error { return env.ServeGRPC(ctx, rpcs) })
	steps := o.Agenda.When(store.StepsDue, loop.Loop{Action: "bring applications up to date", Wake: server.due, Pass: server.stepOne})
	streams := loop.Loop{
		Action:   "look for changes to send to nodes",
		Interval: 200 * time.Millisecond,
		Idle:     func() bool { return !server.hub.hasFollowers() },
		Wake:     server.hub.wake,
		Pass:     server.hub.pass,
	}
	o.Run(ctx, nil, o.PruneLoop(store.Sweeps...), steps, streams)
	return group.Wait()
}

// write runs a command's transaction. It then wakes the steps and the streams, since it may have given them work.
func (s *Server) write(ctx context.Context, work func(*outbox.Tx) error) error {
	defer s.due.Raise()
	defer s.hub.wake.Raise()
	return service.Unavailable(s.Outbox.InTx(ctx, work))
}

// errDryRun rolls back the transaction of a dry run that would have worked.
var errDryRun = status.Error(codes.Canceled, "only a dry run")

// writeOrTry is write, except that it rolls a dry run back.
func (s *Server) writeOrTry(ctx context.Context, dryRun bool, work func(*outbox.Tx) error) error {
	tried := false
	err := s.write(ctx, func(tx *outbox.Tx) error {
		err := work(tx)
		tried = dryRun && err == nil
		if tried {
			return errDryRun
		}
		return err
	})
	if tried {
		return nil
	}
	return err
}

// afterName is where a page of a list by name starts. It is empty for the first page.
func afterName(key []string) string {
	if key == nil {
		return ""
	}
	return key[0]
}
