package auth

import (
	"cmp"
	"context"
	"path"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const recheckInterval = time.Second

var errMissing = status.Error(codes.Unauthenticated, "a token is needed, as `authorization: Bearer TOKEN`; the CLI and the agent take --token-file")

var errNoJobToken = status.Error(codes.Unauthenticated,
	"this runs commands, so it needs the job token although authentication is off. "+
		"Under compose, run `export MUSTER_TOKEN=$(docker compose exec -T api /muster job-token)`. "+
		"The trial's is the file job-token-PORT in its data folder, which the CLI finds when the same user runs it")

// A Guard holds a gRPC server to the table of methods.
type Guard struct {
	// Authenticate is nil while authentication is off.
	Authenticate Authenticator
	// Audit is set on api, where changes come in. A server without it takes changes only from api.
	Audit AuditFunc
	// JobTokens, if set, are asked for by the methods that run commands, although authentication is off.
	JobTokens *Secrets
}

// An AuditFunc records a change before it is tried. finish records how that went.
type AuditFunc func(ctx context.Context, caller Caller, action string, request proto.Message) (finish func(error), err error)

// ServerOptions install the guard.
func (g Guard) ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(g.unary), grpc.ChainStreamInterceptor(g.stream)}
}

// StreamInterceptor guards streams that do not come through a gRPC server.
func (g Guard) StreamInterceptor() grpc.StreamServerInterceptor { return g.stream }

func (g Guard) identify(ctx context.Context, method string) (Caller, error) {
	switch rule, listed := methods[method]; {
	case !listed:
		return Caller{}, status.Errorf(codes.PermissionDenied, "no role may call %s", method)
	case rule.least == anyone:
		return Caller{}, nil
	case g.Authenticate == nil && rule.runs && g.JobTokens != nil && !g.JobTokens.contain(Bearer(ctx)):
		return Caller{}, errNoJobToken
	case g.Authenticate == nil:
		return Anonymous, nil
	}
	secret := Bearer(ctx)
	if secret == "" {
		return Caller{}, errMissing
	}
	return g.Authenticate(ctx, secret)
}

// Bearer is the token that a call presents, if any.
func Bearer(ctx context.Context) string {
	if scheme, secret, _ := strings.Cut(incoming(ctx, AuthorizationKey), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(secret)
	}
	return ""
}

func (g Guard) authorize(caller Caller, method string) error {
	rule := methods[method]
	if !Viewer.includes(rule.least) {
		caller = caller.AsOperator()
	}
	switch {
	case g.Authenticate != nil && !caller.Role.includes(rule.least):
		return caller.explain(status.Errorf(codes.PermissionDenied,
			"%s needs the role %s, and %s has %s", path.Base(method), rule.least, caller.Name, cmp.Or(caller.Role, "none")))
	case caller.IsLimited() && rule.teams == Closed:
		return caller.Refuse(path.Base(method) + " is for callers whose rights cover every team")
	}
	return nil
}

func (g Guard) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (resp any, err error) {
	caller, err := g.identify(ctx, info.FullMethod)
	if err != nil {
		return nil, err
	}
	denied := g.authorize(caller, info.FullMethod)
	switch {
	case !methods[info.FullMethod].audited:
	case g.Audit != nil:
		// Refusals are recorded too.
		finish, unrecorded := g.Audit(ctx, caller, path.Base(info.FullMethod), req.(proto.Message))
		if unrecorded != nil {
			return nil, cmp.Or(denied, unrecorded)
		}
		defer func() { finish(err) }()
	default:
		caller = ActingFor(ctx)
		if caller.Name == "" {
			return nil, status.Error(codes.PermissionDenied, "changes go through the api service, which records them")
		}
	}
	if denied != nil {
		return nil, denied
	}
	if g.Audit != nil {
		// Questions say who asks too, so that no handler can forget to pass a limit on to an owner.
		ctx = OnBehalfOf(ctx, caller)
	}
	// A queue that is limited to groups is refused by its owner, which does not know the warning.
	resp, err = handle(WithCaller(ctx, caller), req)
	return resp, caller.explain(err)
}

func (g Guard) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return g.Hold(stream.Context(), info.FullMethod, func(ctx context.Context) error { return handle(server, guardedStream{stream, ctx}) })
}

// Hold guards a long call, which needs the rights of method. It checks the call when it starts, and once a second from
// then on: never per message. When the credential ends, so does the context, which handle must therefore watch.
func (g Guard) Hold(ctx context.Context, method string, handle func(context.Context) error) error {
	caller, err := g.identify(ctx, method)
	if err = cmp.Or(err, g.authorize(caller, method)); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(WithCaller(ctx, caller))
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		defer cancel()
		ended <- watch(ctx, caller)
	}()
	err = handle(ctx)
	cancel()
	return cmp.Or(<-ended, err)
}

// watch returns why the credential has ended, or nil if ctx ends first.
func watch(ctx context.Context, caller Caller) error {
	var ticks <-chan time.Time
	if caller.Recheck != nil {
		ticks = time.Tick(recheckInterval)
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
			if err := caller.Recheck(); err != nil {
				return err
			}
		}
	}
}

type guardedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s guardedStream) Context() context.Context { return s.ctx }
