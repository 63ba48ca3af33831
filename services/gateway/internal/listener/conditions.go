package listener

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	operatorpb "example.com/muster/proto/operator"
)

// cordonsKey asks for the backend's cordons too. OSMO's clients do not ask, and are never sent them.
const cordonsKey = "muster-cordons"

// NodeConditionStream sends a backend's rules, then each change to them, with heartbeats between
// to keep proxies from closing a quiet stream. It stays open when the client closes its side.
func (s *Server) NodeConditionStream(stream operatorpb.ListenerService_NodeConditionStreamServer) error {
	ctx := stream.Context()
	share, err := s.open(ctx)
	if err != nil {
		return err
	}
	defer share.Close()
	backend := share.Backend()
	go func() {
		for {
			heartbeat, err := stream.Recv()
			if err != nil || ctx.Err() != nil || share.Pace(ctx, proto.Size(heartbeat)) != nil {
				return
			}
			s.presence.HeardHeartbeat(backend, cmp.Or(heartbeat.GetPreciseTime(), heartbeat.GetTime()))
		}
	}()

	beat := time.NewTicker(s.settings.AgentHeartbeat)
	defer beat.Stop()
	wantsCordons := slices.Contains(metadata.ValueFromIncomingContext(ctx, cordonsKey), "true")
	var sentCordons *operatorpb.CordonsMessage
	for sent := map[string]string(nil); err == nil; {
		rules, changed := s.directives.ConditionRules(backend)
		if !maps.Equal(rules, sent) {
			sent = rules
			err = stream.Send(&operatorpb.NodeConditionStreamResponse{Response: &operatorpb.NodeConditionStreamResponse_NodeConditions{
				NodeConditions: &operatorpb.NodeConditionsMessage{Rules: rules},
			}})
			continue
		}
		if cordons := s.directives.Cordons(backend); wantsCordons && cordons != nil && !proto.Equal(cordons, sentCordons) {
			sentCordons = cordons
			err = stream.Send(&operatorpb.NodeConditionStreamResponse{Response: &operatorpb.NodeConditionStreamResponse_Cordons{Cordons: cordons}})
			continue
		}
		select {
		case <-changed:
		case <-beat.C:
			err = stream.Send(&operatorpb.NodeConditionStreamResponse{Response: &operatorpb.NodeConditionStreamResponse_Heartbeat{
				Heartbeat: &operatorpb.HeartbeatMessage{Time: time.Now().UTC().Format(time.RFC3339), PreciseTime: preciseNow()},
			}})
		case <-s.draining:
			err = errDraining
		case <-ctx.Done():
			err = status.FromContextError(ctx.Err()).Err()
		}
	}
	return err
}
