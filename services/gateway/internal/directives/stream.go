package directives

import (
	"cmp"
	"maps"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/gateway/internal/gate"
	"example.com/muster/services/gateway/internal/limits"
	"example.com/muster/services/internal/client/callmeta"
	"example.com/muster/services/internal/client/sender"
)

type conditionStream = operatorpb.ListenerService_NodeConditionStreamServer

// A Streamer serves NodeConditionStream.
type Streamer struct {
	Gate  *gate.Gate
	Cache *Cache
	// Heartbeat is how often one is sent, to keep proxies from closing a quiet stream.
	Heartbeat time.Duration
	// OnHeartbeat is given the time in each heartbeat of an agent's.
	OnHeartbeat func(backend, clock string)
}

// ServeStream sends a backend's condition rules, then each change to them. It does the same with the
// cordons, if the client asks for those. The stream stays open when the client closes its side.
func (s *Streamer) ServeStream(stream conditionStream) error {
	share, err := s.Gate.Open(stream.Context())
	if err != nil {
		return err
	}
	defer share.Close()
	go s.receiveHeartbeats(stream, share)
	return s.send(stream, share.Backend())
}

func (s *Streamer) receiveHeartbeats(stream conditionStream, share *limits.Share) {
	ctx := stream.Context()
	for {
		heartbeat, err := stream.Recv()
		if err != nil || ctx.Err() != nil {
			return
		}
		if share.Pace(ctx, proto.Size(heartbeat)) != nil {
			return
		}
		s.OnHeartbeat(share.Backend(), cmp.Or(heartbeat.GetPreciseTime(), heartbeat.GetTime()))
	}
}

func (s *Streamer) send(stream conditionStream, backend string) error {
	ctx := stream.Context()
	wantsCordons := callmeta.Cordons.IsRequested(ctx)
	ticker := time.NewTicker(s.Heartbeat)
	defer ticker.Stop()
	var (
		sentRules   map[string]string
		sentCordons *operatorpb.CordonsMessage
	)
	for {
		rules, changed := s.Cache.ConditionRules(backend)
		cordons := s.Cache.cordons(backend)
		next := &operatorpb.NodeConditionStreamResponse{}
		switch {
		case !maps.Equal(rules, sentRules):
			sentRules = rules
			next.Response = &operatorpb.NodeConditionStreamResponse_NodeConditions{
				NodeConditions: &operatorpb.NodeConditionsMessage{Rules: rules},
			}
		case wantsCordons && cordons != nil && !proto.Equal(cordons, sentCordons):
			sentCordons = cordons
			next.Response = &operatorpb.NodeConditionStreamResponse_Cordons{Cordons: cordons}
		default:
			select {
			case <-changed:
				continue
			case <-ticker.C:
				next.Response = &operatorpb.NodeConditionStreamResponse_Heartbeat{Heartbeat: sender.Heartbeat(time.Now())}
			case <-s.Gate.Draining:
				return gate.ErrDraining
			case <-ctx.Done():
				return status.FromContextError(ctx.Err()).Err()
			}
		}
		if err := stream.Send(next); err != nil {
			return err
		}
	}
}
