// Package server implements the API, once for both gRPC and HTTP. It answers questions from the
// owners' views, and forwards each command to the owner of the tables that it changes.
package server

import (
	"context"
	"sync"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/api/internal/fanout"
	"example.com/muster/services/api/internal/fleetmetrics"
	"example.com/muster/services/api/internal/gpus"
	"example.com/muster/services/api/internal/mirror"
	"example.com/muster/services/api/internal/pipeline"
	"example.com/muster/services/api/internal/reports"
	"example.com/muster/services/api/internal/runs"
	"example.com/muster/services/api/internal/search"
	"example.com/muster/services/api/internal/sso"
	"example.com/muster/services/api/internal/web"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/version"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
)

// Settings are the api service's flags.
type Settings struct {
	GatewayURL, AdminTokenFile string
	AllowedHosts               []string
	OIDC                       sso.Settings
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	flags.StringVar(&s.GatewayURL, "gateway-url", "",
		"where agents reach the gateway, as http(s)://HOST:PORT; the CLI is told this")
	flags.StringVar(&s.AdminTokenFile, "admin-token-file", "",
		"file of admins' tokens, one to a line, with which to issue the first others")
	flags.StringSliceVar(&s.AllowedHosts, "allowed-hosts", nil,
		"while authentication is off, answer only to these host names, localhost and IP addresses")
	s.OIDC.Bind(flags)
}

// Server implements FleetService.
type Server struct {
	musterv1.UnimplementedFleetServiceServer
	settings *Settings
	db       *database.DB
	reports  *reports.Server
	watches  watches
	fleet    *mirror.Fleet
	pipeline *pipeline.Server
	// signIn is nil unless the web page can sign in through an identity provider.
	signIn *sso.SignIn
	// The owners, to which commands are forwarded.
	nodeState, taskFailure musterv1.FleetServiceClient
}

// Run serves until ctx ends.
func (s *Settings) Run(ctx context.Context, env *service.Env) error {
	server := &Server{
		settings:    s,
		db:          env.DB,
		fleet:       mirror.New(env.DB, mirror.DefaultLimits),
		reports:     reports.New(env.DB),
		pipeline:    pipeline.New(env.Kafka),
		watches:     newWatches(fanout.NewHub(ctx, env.Metrics), env.Peers),
		nodeState:   musterv1.NewFleetServiceClient(env.Peers[registry.NodeState]),
		taskFailure: musterv1.NewFleetServiceClient(env.Peers[registry.TaskFailure]),
	}
	defer server.pipeline.Close()
	nodeState := musterv1.NewNodeStateServiceClient(env.Peers[registry.NodeState])
	tokens := auth.NewTokens(nodeState)
	provider, err := sso.New(s.OIDC)
	if err != nil {
		return err
	}
	authenticate, err := s.authenticator(env, tokens, provider)
	if err != nil {
		return err
	}
	server.signIn, err = sso.NewSignIn(env.Log, provider, env.ServiceTokens)
	if err != nil {
		return err
	}
	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if authenticate != nil {
		background.Go(func() { tokens.Loop().Run(ctx, env.Log, env.Health) })
	}
	guard := auth.Guard{Authenticate: authenticate, Audit: auditor{nodeState, env.Log}.open, JobTokens: env.JobTokens}
	// This follows the guard, so that a caller without a token takes no place in a queue.
	queued := grpc.ChainUnaryInterceptor(newQueues(int(env.DB.Config().MaxConns), env.Metrics).intercept)
	rpcs := env.NewGRPCServer(guard, queued, grpc.MaxRecvMsgSize(maxRequestBytes), fanout.ServerOption())
	server.register(rpcs, env)
	env.Metrics.MustRegister(&fleetmetrics.Collector{DB: env.DB, Log: env.Log})
	closeRoutes, err := mountRoutes(ctx, env, server, guard, queued)
	if err != nil {
		return err
	}
	defer closeRoutes()
	if err := web.Mount(env.Routes); err != nil {
		return err
	}
	env.Health.Ready("api views", func(ctx context.Context) error {
		return database.CheckExist(ctx, env.DB, "nodestate.v1_nodes", "usage.v1_node_usage", "taskfailure.v1_tasks", mirror.NodesView, mirror.UsageView)
	})
	env.Started()
	return env.ServeGRPC(ctx, rpcs)
}

func (s *Server) register(rpcs grpc.ServiceRegistrar, env *service.Env) {
	musterv1.RegisterFleetServiceServer(rpcs, s)
	musterv1.RegisterIncidentServiceServer(rpcs, newIncidentServer(env))
	musterv1.RegisterReportServiceServer(rpcs, s.reports)
	musterv1.RegisterPriceServiceServer(rpcs, &priceServer{db: env.DB, nodeState: musterv1.NewPriceServiceClient(env.Peers[registry.NodeState])})
	musterv1.RegisterGPUServiceServer(rpcs, &gpus.Server{DB: env.DB})
	musterv1.RegisterRunServiceServer(rpcs, &runs.Server{DB: env.DB})
	musterv1.RegisterSearchServiceServer(rpcs, &search.Server{DB: env.DB, Incidents: incidentsFor})
	musterv1.RegisterPipelineServiceServer(rpcs, s.pipeline)
	musterv1.RegisterJobServiceServer(rpcs, &jobServer{
		api:       s,
		scheduler: musterv1.NewJobServiceClient(env.Peers[registry.Scheduler]),
		leader:    musterv1.NewSchedulerServiceClient(env.Peers[registry.Scheduler]),
	})
	apps := musterv1.NewAppServiceClient(env.Peers[registry.Apps])
	musterv1.RegisterAppServiceServer(rpcs, &appServer{api: s, apps: apps})
}

// GetInfo describes the installation.
func (s *Server) GetInfo(context.Context, *musterv1.GetInfoRequest) (*musterv1.GetInfoResponse, error) {
	return &musterv1.GetInfoResponse{Version: version.Version, GatewayUrl: s.settings.GatewayURL}, nil
}
