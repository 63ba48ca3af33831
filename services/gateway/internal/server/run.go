package server

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/gateway/internal/backends"
	"example.com/muster/services/gateway/internal/clocks"
	"example.com/muster/services/gateway/internal/desiredstate"
	"example.com/muster/services/gateway/internal/directives"
	"example.com/muster/services/gateway/internal/executors"
	"example.com/muster/services/gateway/internal/gate"
	"example.com/muster/services/gateway/internal/intake"
	"example.com/muster/services/gateway/internal/limits"
	"example.com/muster/services/gateway/internal/presence"
	"example.com/muster/services/gateway/internal/reports"
	"example.com/muster/services/gateway/internal/sockets"
	"example.com/muster/services/gateway/internal/tokens"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/registry"
)

// Settings are the gateway's flags.
type Settings struct {
	StreamWindow              int
	Heartbeat, AgentHeartbeat time.Duration
	JWTLifetime               time.Duration
	OSMOHTTPAddr              string
	Limits                    limits.Settings
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	settings.Int(flags, &s.StreamWindow, "stream-window", 512, 1, 100_000, "most messages of one stream on their way to Kafka")
	settings.Duration(flags, &s.Heartbeat, "gateway-heartbeat", 5*time.Second,
		"how often to tell node-state that this gateway is listening")
	settings.Duration(flags, &s.AgentHeartbeat, "agent-heartbeat", 20*time.Second, "how often to send agents a heartbeat")
	settings.Duration(flags, &s.JWTLifetime, "agent-jwt-lifetime", 12*time.Hour,
		"how long the JWT that an agent gets for its token is good for")
	flags.StringVar(&s.OSMOHTTPAddr, "osmo-http-addr", "",
		"another address for OSMO's token exchange and its listener's WebSockets, for a proxy that cannot send them to the gRPC port")
	s.Limits.Bind(flags)
}

// Run serves until ctx ends.
func (s *Settings) Run(ctx context.Context, env *service.Env) error {
	producer, err := env.Kafka.NewProducer()
	if err != nil {
		return err
	}
	defer producer.Close()
	env.Health.Ready("gateway Kafka", producer.Client().Ping)

	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	nodeState := musterv1.NewNodeStateServiceClient(env.Peers[registry.NodeState])
	agentClocks := clocks.NewSet(env.MaxAhead)
	cache := directives.NewCache(nodeState)
	cache.OnClockOffsets = agentClocks.Share
	background.Go(func() { cache.Loop().Run(ctx, env.Log, env.Health) })
	tracker := presence.New(env.Kafka, producer, s.Heartbeat)
	topicsReady := make(chan struct{})
	background.Go(func() {
		if ensureTopics(ctx, env, producer) == nil {
			close(topicsReady)
			env.Started()
			tracker.Loop().Run(ctx, env.Log, env.Health)
		}
	})

	guard := env.PeerGuard()
	var exchange tokens.Exchange
	if env.ServiceTokens != nil {
		exchange.Agents = &auth.Agents{Tokens: auth.NewTokens(nodeState), Keys: env.ServiceTokens, Lifetime: s.JWTLifetime}
		guard.Authenticate = auth.AnyOf(exchange.Agents.Authenticate, guard.Authenticate)
		background.Go(func() { exchange.Agents.Tokens.Loop().Run(ctx, env.Log, env.Health) })
	}
	routes := http.NewServeMux()
	exchange.AddRoutes(routes)
	env.ShareGRPCPort(routes)
	server := env.NewGRPCServer(guard, transportOptions()...)
	musterv1.RegisterAgentTokenServiceServer(server, exchange)

	admission := &gate.Gate{Limits: limits.New(s.Limits, env.Log, env.Metrics), Draining: ctx.Done()}
	admission.Limits.OnDelay = agentClocks.NoteHoldUp
	agents := &listener{
		reports: &reports.Receiver{
			Gate:        admission,
			Intake:      intake.New(env, producer, tracker, agentClocks),
			Presence:    tracker,
			Directives:  cache,
			TopicsReady: topicsReady,
			Window:      s.StreamWindow,
			Log:         env.Log,
		},
		directives: &directives.Streamer{
			Gate:        admission,
			Cache:       cache,
			Heartbeat:   s.AgentHeartbeat,
			OnHeartbeat: tracker.RecordHeartbeat,
		},
		backends: &backends.Registrar{Gate: admission, NodeState: nodeState, Log: env.Log},
	}
	agents.register(server)
	osmo := &sockets.Server{Guard: guard, Reports: agents.reports, Backends: agents.backends, Heartbeat: s.AgentHeartbeat}
	osmo.AddRoutes(routes)
	musterv1.RegisterExecutorServiceServer(server, executors.NewRelay(admission, env.Peers[registry.Scheduler]))
	musterv1.RegisterNodeServiceServer(server, desiredstate.NewRelay(admission, env.Peers[registry.Apps]))
	background.Go(func() { executors.Attend(ctx, env.Peers[registry.Scheduler]) })
	env.Listener = directives.TrackConnections(env.Listener)
	err = s.serve(ctx, env, server, routes)
	cancel()
	osmo.Wait()
	return err
}

// serve gives the HTTP routes a port of their own, if asked to. gRPC refuses any HTTP/2 request that is
// not a call, and nginx cannot use two protocols on one port, as it pools its connections by address.
func (s *Settings) serve(ctx context.Context, env *service.Env, server *grpc.Server, routes http.Handler) error {
	group, ctx := errgroup.WithContext(ctx)
	if s.OSMOHTTPAddr != "" {
		listener, err := service.Listen("osmo-http-addr", s.OSMOHTTPAddr)
		if err != nil {
			return err
		}
		group.Go(func() error { return env.ServeSidePort(ctx, listener, routes) })
	}
	group.Go(func() error { return env.ServeGRPC(ctx, server) })
	return group.Wait()
}

func transportOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(reports.NewCodec()),
		grpc.MaxRecvMsgSize(reports.TransportLimit),
		// A fixed window bounds what a stream can send ahead while Kafka is slow.
		grpc.StaticStreamWindowSize(512 << 10),
		grpc.StaticConnWindowSize(4 << 20),
		// The pool would hold each waiting report in 4 KiB, and keep that long after a burst.
		experimental.BufferPool(mem.NopBufferPool{}),
		// A new goroutine for each unary call would grow its stack anew each time.
		grpc.NumStreamWorkers(16),
	}
}

func ensureTopics(ctx context.Context, env *service.Env, producer *kafka.Producer) error {
	return retry.Forever(ctx, env.Log, "check the topics", func() error {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		return env.Kafka.EnsureTopics(ctx, producer.Client(),
			registry.NodesTopic, registry.UsageTopic, registry.TasksTopic, registry.BackendsTopic, registry.DevicesTopic,
			registry.DeadLettersTopic)
	})
}
