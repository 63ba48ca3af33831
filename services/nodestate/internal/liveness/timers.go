package liveness

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/liveness/rule"
)

// TimeAbsences says, of those of the nodes that are removed, for how long Muster has listened for their return.
func (s *Server) TimeAbsences(ctx context.Context, req *musterv1.TimeAbsencesRequest) (*musterv1.TimeAbsencesResponse, error) {
	if err := s.CatchUp(ctx); err != nil {
		return nil, service.Unavailable(err)
	}
	w, now, err := s.window(ctx, s.DB)
	if err != nil {
		return nil, service.Unavailable(err)
	}
	resp := &musterv1.TimeAbsencesResponse{Uncounted: durationpb.New(0)}
	if !w.IsZero() {
		resp.Uncounted = durationpb.New(now.Sub(w.Through))
	}

	keys := database.RowsOf(req.GetNodes(), func(row *database.Row, node *musterv1.NodeRef) {
		row.Text("backend", node.GetBackend())
		row.Text("hostname", node.GetHostname())
	})
	var (
		backend               rule.Backend
		hostname              string
		removedAt, stateSince time.Time
	)
	columns := backendColumns(&backend)
	columns["n.hostname"] = &hostname
	columns["n.removed_at"] = &removedAt
	columns["n.state_since"] = &stateSince
	err = database.ForEach(ctx, s.DB, columns, `
		SELECT {columns} FROM {rows} k
		JOIN nodestate.nodes n USING (backend, hostname) JOIN nodestate.backends b ON b.name = n.backend
		WHERE NOT n.present`,
		keys, func() error {
			resp.Absences = append(resp.Absences, &musterv1.Absence{
				Node:      &musterv1.NodeRef{Backend: backend.Name, Hostname: hostname},
				RemovedAt: times.ToProto(removedAt),
				Counted:   durationpb.New(s.Clock.AbsentFor(stateSince, backend, w)),
			})
			return nil
		})
	return resp, service.Unavailable(err)
}

// ListDeadNodes lists the nodes that have stayed unready.
func (s *Server) ListDeadNodes(ctx context.Context, req *musterv1.ListDeadNodesRequest) (*musterv1.ListDeadNodesResponse, error) {
	period := req.GetUnreadyFor().AsDuration()
	if period <= 0 {
		return nil, status.Error(codes.InvalidArgument, "unready_for must be positive")
	}
	if err := s.CatchUp(ctx); err != nil {
		return nil, service.Unavailable(err)
	}
	dead, err := s.deadNodes(ctx, period)
	return &musterv1.ListDeadNodesResponse{Nodes: xslices.Map(dead, fleet.RefOf)}, service.Unavailable(err)
}

func (s *Server) deadNodes(ctx context.Context, period time.Duration) ([]fleet.NodeKey, error) {
	w, _, err := s.window(ctx, s.DB)
	if err != nil || w.IsZero() {
		return nil, err
	}
	backends, err := loadHealth(ctx, s.DB, w.Through.Add(-period))
	if err != nil {
		return nil, err
	}
	var (
		allDead     []fleet.NodeKey
		massUnready []string
	)
	for name, b := range backends {
		dead, isMassUnready := s.Clock.DeadNodes(*b, w, period)
		allDead = append(allDead, dead...)
		if isMassUnready {
			massUnready = append(massUnready, name)
		}
	}
	if len(massUnready) == 0 {
		return allDead, nil
	}
	_, err = s.DB.Exec(ctx, `
		UPDATE nodestate.backends SET mass_unready_at = now()
		WHERE name IN (SELECT name FROM nodestate.backends WHERE name = ANY($1) FOR UPDATE SKIP LOCKED)`, massUnready)
	if err != nil {
		return nil, err
	}
	return allDead, nil
}

// loadHealth reads, by name, the online backends that have had a node unready since the given time or
// before. It uses one statement, so that the counts and the nodes are of the same moment.
func loadHealth(ctx context.Context, q database.Querier, unreadySince time.Time) (map[string]*rule.BackendHealth, error) {
	var (
		scanned rule.BackendHealth
		node    rule.UnreadyNode
	)
	columns := backendColumns(&scanned.Backend)
	columns["c.existing_nodes"] = &scanned.ExistingNodes
	columns["c.unready_nodes"] = &scanned.UnreadyNodes
	columns["n.hostname"] = &node.Hostname
	columns["n.state_since"] = &node.StateSince

	backends := map[string]*rule.BackendHealth{}
	err := database.ForEach(ctx, q, columns, `
		WITH candidates AS (
			SELECT n.backend, n.hostname, n.state_since FROM nodestate.nodes n JOIN nodestate.backends b ON b.name = n.backend
			WHERE n.present AND n.unready AND n.state_since <= @unready_since AND b.online
		), counts AS MATERIALIZED (
			SELECT backend, count(*) AS existing_nodes, count(*) FILTER (WHERE unready) AS unready_nodes
			FROM nodestate.nodes WHERE present AND backend IN (SELECT backend FROM candidates) GROUP BY backend
		)
		SELECT {columns} FROM candidates n JOIN counts c USING (backend) JOIN nodestate.backends b ON b.name = n.backend`,
		database.Args{"unready_since": unreadySince}, func() error {
			if backends[scanned.Name] == nil {
				backends[scanned.Name] = new(scanned)
			}
			b := backends[scanned.Name]
			b.Candidates = append(b.Candidates, node)
			return nil
		})
	return backends, err
}
