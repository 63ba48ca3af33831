package reports

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/server/paging"
	"example.com/muster/services/internal/storage/database"
)

const reliabilityList = "reliability"

type reliabilityQuery struct {
	span time.Duration
	// end is zero for now.
	end               time.Time
	backend, hostname string
}

// GetReliability gives the fleet's faults, and a page of the nodes that had any.
func (s *Server) GetReliability(ctx context.Context, req *musterv1.GetReliabilityRequest) (*musterv1.GetReliabilityResponse, error) {
	span, err := parseRange(req.GetRange(), "30d")
	if err != nil {
		return nil, err
	}
	size, err := paging.Size(req.GetPageSize())
	if err != nil {
		return nil, err
	}
	q := reliabilityQuery{span: span, backend: safetext.Clean(req.GetBackend()), hostname: safetext.Clean(req.GetHostname())}
	if end := req.GetEndTime(); end != nil {
		if q.end = end.AsTime(); !end.IsValid() || q.end.Unix() < 0 {
			return nil, status.Error(codes.InvalidArgument, "end_time is not a valid time since 1970")
		}
	}
	after, err := readToken(req.GetPageToken(), &q.end)
	if err != nil {
		return nil, err
	}
	whole, err := s.reliability.get(ctx, q, s.readReliability)
	if err != nil {
		return nil, err
	}
	page := &musterv1.GetReliabilityResponse{
		StartTime: whole.GetStartTime(), EndTime: whole.GetEndTime(), Fleet: whole.GetFleet(), NodeCount: whole.GetNodeCount(),
		AffectedNodeCount: whole.GetAffectedNodeCount(), MostDownAtOnce: whole.GetMostDownAtOnce(), MostDownAt: whole.GetMostDownAt(),
		Nodes: whole.GetNodes(),
	}
	if after != nil {
		first, found := slices.BinarySearchFunc(page.GetNodes(), after, worstFirst)
		if found {
			first++
		}
		page.Nodes = page.GetNodes()[first:]
	}
	if len(page.GetNodes()) > size {
		page.Nodes, page.NextPageToken = page.GetNodes()[:size], token(whole.GetEndTime().AsTime(), page.GetNodes()[size-1])
	}
	return page, nil
}

// token holds the period's end too, or downtime would grow and reorder the nodes between pages.
func token(end time.Time, last *musterv1.NodeReliability) string {
	return paging.Token(reliabilityList, end.Format(time.RFC3339Nano), strconv.Itoa(int(last.GetReliability().GetFaults())),
		strconv.FormatFloat(last.GetReliability().GetDowntimeHours(), 'g', -1, 64), last.GetBackend(), last.GetHostname())
}

func readToken(text string, end *time.Time) (*musterv1.NodeReliability, error) {
	key, err := paging.Key(text, reliabilityList, 5)
	if key == nil {
		return nil, err
	}
	at, badEnd := time.Parse(time.RFC3339Nano, key[0])
	faults, badFaults := strconv.ParseInt(key[1], 10, 32)
	downtime, badDowntime := strconv.ParseFloat(key[2], 64)
	if errors.Join(badEnd, badFaults, badDowntime) != nil {
		return nil, paging.ErrBadToken
	}
	*end = at
	return &musterv1.NodeReliability{
		Backend: key[3], Hostname: key[4], Reliability: &musterv1.Reliability{Faults: int32(faults), DowntimeHours: downtime},
	}, nil
}

func (s *Server) readReliability(ctx context.Context, q reliabilityQuery) (*musterv1.GetReliabilityResponse, error) {
	end := time.Now().Truncate(time.Microsecond)
	if !q.end.IsZero() && q.end.Before(end) {
		end = q.end
	}
	cordons, err := s.readCordons(ctx, q)
	if err != nil {
		return nil, err
	}
	var (
		sum         = tally{start: end.Add(-q.span), end: end}
		key, holder fleet.NodeKey
		phase       timeline.Phase
		phases      []timeline.Phase
		encoded     string
		// A fleet has few distinct facts, and decoding them is most of the work.
		decoded = map[string]timeline.Facts{}
	)
	err = database.Each(ctx, s.db, `
		SELECT backend, hostname, began_at, facts::text FROM nodestate.v1_node_phases
		WHERE ($1 = '' OR backend = $1) AND ($2 = '' OR hostname = $2) ORDER BY backend, hostname, began_at, received_at`,
		[]any{q.backend, q.hostname}, []any{&key.Backend, &key.Hostname, &phase.At, &encoded},
		func() error {
			if key != holder {
				sum.addNode(holder, timeline.Past{Phases: phases, Cordons: cordons[holder]})
				holder, phases = key, phases[:0]
			}
			var known bool
			if phase.Facts, known = decoded[encoded]; !known {
				if err := json.Unmarshal([]byte(encoded), &phase.Facts); err != nil {
					return err
				}
				decoded[encoded] = phase.Facts
			}
			phases = append(phases, phase)
			return nil
		})
	sum.addNode(holder, timeline.Past{Phases: phases, Cordons: cordons[holder]})
	return sum.report(), err
}

func (s *Server) readCordons(ctx context.Context, q reliabilityQuery) (map[fleet.NodeKey][]timeline.Cordon, error) {
	var (
		cordons = map[fleet.NodeKey][]timeline.Cordon{}
		key     fleet.NodeKey
		cordon  timeline.Cordon
	)
	return cordons, database.Each(ctx, s.db, `
		SELECT backend, hostname, changed_at, cordoned FROM nodestate.v1_cordon_changes
		WHERE ($1 = '' OR backend = $1) AND ($2 = '' OR hostname = $2) ORDER BY changed_at`,
		[]any{q.backend, q.hostname}, []any{&key.Backend, &key.Hostname, &cordon.At, &cordon.On},
		func() error {
			cordons[key] = append(cordons[key], cordon)
			return nil
		})
}
