package server

import (
	"context"
	"errors"
	"math"
	"net"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/encoding/protojson"

	"example.com/muster/services/api/internal/openapi"
	routes "example.com/muster/services/api/internal/routes"
	"example.com/muster/services/internal/base/tracing"
	"example.com/muster/services/internal/server/service"
)

// mountRoutes serves the HTTP form of the API. Requests become gRPC calls over a pipe in memory,
// so they pass through the same interceptors as any other.
func mountRoutes(ctx context.Context, env *service.Env, server *Server, opts ...grpc.ServerOption) (closeRoutes func(), err error) {
	pipe, responses := bufconn.Listen(256<<10), &shortcut{}
	conn, err := grpc.NewClient("passthrough:///api",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return pipe.DialContext(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUnaryInterceptor(responses.call),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		return nil, err
	}
	mux := runtime.NewServeMux(runtime.WithMarshalerOption(runtime.MIMEWildcard, &runtime.JSONPb{
		MarshalOptions: protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true},
	}))
	if err := errors.Join(
		routes.RegisterFleetServiceHandler(ctx, mux, conn), routes.RegisterReportServiceHandler(ctx, mux, conn),
		routes.RegisterIncidentServiceHandler(ctx, mux, conn), routes.RegisterPipelineServiceHandler(ctx, mux, conn),
		routes.RegisterJobServiceHandler(ctx, mux, conn), routes.RegisterAppServiceHandler(ctx, mux, conn),
	); err != nil {
		return nil, err
	}
	env.Routes.HandleFunc("GET /v1/openapi.json", openapi.Serve)
	hosts := server.settings.AllowedHosts
	env.Routes.Handle("/v1/", &shield{next: mux, hosts: hosts, checkHost: env.ServiceTokens == nil && (env.RoutesOnLoopback || len(hosts) > 0)})

	inner := grpc.NewServer(append(opts, tracing.ServerOption(), grpc.UnaryInterceptor(responses.serve))...)
	server.register(inner, env)
	go func() { _ = inner.Serve(pipe) }() // A pipe fails only by being closed.
	return func() {
		service.Drain(inner)
		_ = conn.Close()
	}, nil
}
