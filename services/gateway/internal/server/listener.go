// Package server wires the gateway's subjects together, and serves them on one port.
//
// Three of them make up OSMO's ListenerService, whose clients set three rules. A stream that ends
// with OK is never reopened, so faults and drains end it with UNAVAILABLE. A message that fails its
// call is resent for ever, so bad ones are acked. And success=false from InitBackend ends the
// client's process, so it is only for final refusals.
package server

import (
	"context"
	"slices"

	"google.golang.org/grpc"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/gateway/internal/backends"
	"example.com/muster/services/gateway/internal/directives"
	"example.com/muster/services/gateway/internal/reports"
)

// A listener implements ListenerService by passing each method to its subject.
type listener struct {
	operatorpb.UnimplementedListenerServiceServer
	reports    *reports.Receiver
	directives *directives.Streamer
	backends   *backends.Registrar
}

func (l *listener) ListenerStream(stream operatorpb.ListenerService_ListenerStreamServer) error {
	return l.reports.ServeStream(stream)
}

func (l *listener) NodeConditionStream(stream operatorpb.ListenerService_NodeConditionStreamServer) error {
	return l.directives.ServeStream(stream)
}

func (l *listener) InitBackend(ctx context.Context, req *operatorpb.InitBackendRequest) (*operatorpb.InitBackendResponse, error) {
	return l.backends.Register(ctx, req.GetInitBody())
}

// register is the generated registration, except that SendListenerMessage gets its message undecoded.
func (l *listener) register(registrar grpc.ServiceRegistrar) {
	desc := operatorpb.ListenerService_ServiceDesc
	desc.Methods = slices.Clone(desc.Methods)
	i := slices.IndexFunc(desc.Methods, func(m grpc.MethodDesc) bool { return m.MethodName == "SendListenerMessage" })
	desc.Methods[i].Handler = l.reports.UnaryHandler()
	registrar.RegisterService(&desc, l)
}
