package liveness

import (
	"context"

	"github.com/jackc/pgx/v5"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/conditions"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
)

// SetConditionRules replaces a backend's rules. The gateways pass them on to its agent.
func (s *Server) SetConditionRules(ctx context.Context, req *musterv1.SetConditionRulesRequest) (*musterv1.SetConditionRulesResponse, error) {
	rules, err := conditions.Compile(req.GetRules())
	if err != nil {
		return nil, service.Invalid(err)
	}
	if err := report.CheckName("backend", req.GetBackend()); err != nil {
		return nil, service.Invalid(err)
	}
	err = s.DB.InTx(ctx, func(tx pgx.Tx) error {
		updated, err := tx.Exec(ctx, `UPDATE nodestate.backends SET condition_rules = @rules WHERE name = @backend`,
			database.Args{"backend": req.GetBackend(), "rules": database.JSONObject(rules.Patterns())})
		if err == nil && updated.RowsAffected() == 0 {
			return errUnknownBackend(req.GetBackend())
		}
		return err
	})
	return &musterv1.SetConditionRulesResponse{Rules: rules.Patterns()}, service.Unavailable(err)
}

// GetDirectives returns what gateways should tell agents. Each asks every second, so the queries share one round trip.
func (s *Server) GetDirectives(ctx context.Context, _ *musterv1.GetDirectivesRequest) (*musterv1.GetDirectivesResponse, error) {
	var queries pgx.Batch
	resp := &musterv1.GetDirectivesResponse{
		ConditionRules: queueConditionRules(&queries),
		Cordons:        queueCordonsToEnforce(&queries),
		ClockOffsets:   queueClockOffsets(&queries),
	}
	queueReportsLostAt(&queries, &resp.ResyncAt)
	if err := s.DB.SendBatch(ctx, &queries).Close(); err != nil {
		return nil, service.Unavailable(err)
	}
	return resp, nil
}

// queueForEach queues a query, whose rows are visited as database.Structs would return them.
func queueForEach[T any](queries *pgx.Batch, sql string, visit func(T)) {
	queries.Queue(sql).Query(func(rows pgx.Rows) error {
		all, err := pgx.CollectRows(rows, pgx.RowToStructByName[T])
		for _, row := range all {
			visit(row)
		}
		return err
	})
}

// queueConditionRules returns a map that the batch fills, by backend, with the rules that people have set.
func queueConditionRules(queries *pgx.Batch) map[string]*operatorpb.NodeConditionsMessage {
	type backendRules struct {
		Name           string
		ConditionRules map[string]string
	}
	all := map[string]*operatorpb.NodeConditionsMessage{}
	queueForEach(queries, `SELECT name, condition_rules FROM nodestate.backends WHERE condition_rules IS NOT NULL`, func(b backendRules) {
		all[b.Name] = &operatorpb.NodeConditionsMessage{Rules: b.ConditionRules}
	})
	return all
}

// queueCordonsToEnforce returns a map that the batch fills, by backend, with the cordons that agents are to
// carry out. Those of removed nodes are among them, so that a node is cordoned again as soon as its agent
// sees it return. A backend has an entry, even an empty one, exactly if its agent enforces cordons.
func queueCordonsToEnforce(queries *pgx.Batch) map[string]*operatorpb.CordonsMessage {
	type cordon struct {
		Backend, Hostname, Note string
		Drain                   bool
	}
	const sql = `
		SELECT b.name AS backend, coalesce(c.hostname, '') AS hostname, coalesce(c.drain, false) AS drain,
			left(concat(c.actor, ': ', c.reason), 200) AS note
		FROM nodestate.backends b LEFT JOIN nodestate.v1_cordons c ON c.backend = b.name
		WHERE b.enforces_cordons ORDER BY 1, 2`
	all := map[string]*operatorpb.CordonsMessage{}
	queueForEach(queries, sql, func(c cordon) {
		if all[c.Backend] == nil {
			all[c.Backend] = &operatorpb.CordonsMessage{}
		}
		if c.Hostname != "" {
			message := all[c.Backend]
			message.Nodes = append(message.Nodes, &operatorpb.NodeCordon{Hostname: c.Hostname, Drain: c.Drain, Note: c.Note})
		}
	})
	return all
}
