// Package server runs apps: its steps, and its RPCs for people and for nodes.
package server

import (
	"context"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/apps/internal/store"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/paging"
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
	settings.Int(flags, &s.MaxApplications, "max-applications", 20_000, 1, 1_000_000, "most applications, counting each node's telemetry")
	s.Telemetry.bind(flags)
}

// Server implements AppService. Its replicas hold nothing but their streams.
type Server struct {
	musterv1.UnimplementedAppServiceServer
	*owner.Owner
	life      context.Context
	settings  *Settings
	feed      *watch.Feed
	hub       *hub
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
		Owner: o, life: ctx, settings: s, feed: watch.NewFeed(ctx, env.Kafka, registry.AppChangesTopic), hub: newHub(env.DB, env.Metrics), due: loop.NewSignal(),
		jobs: musterv1.NewJobServiceClient(env.Peers[registry.Scheduler]), scheduler: musterv1.NewSchedulerServiceClient(env.Peers[registry.Scheduler]),
	}
	rpcs := env.NewGRPCServer(env.PeerGuard(), grpc.MaxRecvMsgSize(jobs.MaxRequestBytes))
	musterv1.RegisterAppServiceServer(rpcs, server)
	musterv1.RegisterNodeServiceServer(rpcs, nodeServer{apps: server})
	group.Go(func() error { return env.ServeGRPC(ctx, rpcs) })
	o.Run(ctx, nil, o.PruneLoop(store.Sweeps...),
		loop.Loop{Action: "bring applications up to date", Interval: 250 * time.Millisecond, Wake: server.due, Pass: server.stepOne},
		loop.Loop{Action: "look for news for nodes", Interval: 200 * time.Millisecond, Wake: server.hub.stirred, Pass: server.hub.pass})
	return group.Wait()
}

// write is a transaction for a command, after which steps and streams need not wait for their polls.
func (s *Server) write(ctx context.Context, work func(*outbox.Tx) error) error {
	defer s.due.Raise()
	defer s.hub.stirred.Raise()
	return service.Unavailable(s.Outbox.InTx(ctx, work))
}

type pageRequest interface {
	GetPageSize() int32
	GetPageToken() string
}

// page reads one page of a list. start is the key that comes before every row's.
func page[R any](req pageRequest, list string, start []string, read func(after []string, limit int) ([]R, error), keyOf func(int, R) []string) ([]R, string, error) {
	size, err := paging.Size(req.GetPageSize())
	if err != nil {
		return nil, "", err
	}
	if req.GetPageToken() != "" {
		if start, err = paging.Key(req.GetPageToken(), list, len(start)); err != nil {
			return nil, "", err
		}
	}
	rows, err := read(start, size+1)
	if err != nil || len(rows) <= size {
		return rows, "", service.Unavailable(err)
	}
	return rows[:size], paging.Token(list, keyOf(size-1, rows[size-1])...), nil
}
