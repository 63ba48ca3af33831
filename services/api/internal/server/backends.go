package server

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/api/internal/gpus"
	"example.com/muster/services/api/internal/query"
	"example.com/muster/services/internal/base/prose"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/storage/database"
)

const (
	// skewWorthAWarning is above what whole-second heartbeats and a slow link can account for.
	skewWorthAWarning = 5 * time.Second
	restampWarningFor = time.Hour
)

// unknownNodes is a subquery. Of the hostnames that the query in names selects, it counts those that
// backend b has never reported.
func unknownNodes(names string) string {
	return `(
		SELECT count(*) AS count, (array_agg(DISTINCT named.hostname))[1:5] AS examples FROM (` + names + `) named (hostname)
		WHERE NOT EXISTS (SELECT FROM nodestate.v1_nodes n WHERE (n.backend, n.hostname) = (b.name, named.hostname)))`
}

var backendList = query.List[backendRow, *musterv1.Backend]{
	Name: "backends",
	From: `nodestate.v1_backends b,
		LATERAL (
			SELECT count(*), count(*) FILTER (WHERE state = 'available') AS available
			FROM nodestate.v1_nodes WHERE backend = b.name AND present
		) nodes,
		LATERAL ` + unknownNodes(`SELECT hostname FROM usage.v1_node_usage WHERE backend = b.name`) + ` used,
		LATERAL ` + unknownNodes(`
			SELECT node FROM taskfailure.v1_tasks WHERE backend = b.name AND finished_at IS NULL AND node <> ''`) + ` tasks`,
	Key:     []query.KeyColumn{query.Text("b.name")},
	Columns: (*backendRow).columns,
	Item:    (*backendRow).item,
}

type backendRow struct {
	backend     musterv1.Backend
	held        musterv1.HeldInventory
	used, tasks musterv1.UnknownNodes
	skew        *time.Duration
}

func (r *backendRow) columns() database.Columns {
	b := &r.backend
	return database.Columns{
		"b.name":                               &b.Name,
		"b.online":                             &b.Online,
		"nullif(b.last_heard_at, 'epoch')":     database.TimestampInto(&b.LastHeardAt),
		"b.agent_version":                      &b.AgentVersion,
		"b.k8s_uid":                            &b.K8SUid,
		"b.k8s_namespace":                      &b.K8SNamespace,
		"b.refused_k8s_uid":                    &b.RefusedK8SUid,
		"b.clock_skew":                         &r.skew,
		"b.restamped_at":                       database.TimestampInto(&b.RestampedAt),
		"b.condition_rules":                    &b.ConditionRules,
		"b.retired_at":                         database.TimestampInto(&b.RetiredAt),
		"b.held_inventory_at":                  database.TimestampInto(&r.held.Time),
		"coalesce(b.held_inventory_listed, 0)": &r.held.Listed,
		"coalesce(b.held_inventory_would_remove, 0)": &r.held.WouldRemove,
		"b.held_inventory_missing_nodes[:1000]":      &r.held.MissingNodes,
		"b.held_inventory_applies_from":              database.TimestampInto(&r.held.AppliesFrom),
		"nodes.count":                                &b.Nodes,
		"nodes.available":                            &b.AvailableNodes,
		"used.count":                                 &r.used.Count,
		"used.examples":                              &r.used.Examples,
		"tasks.count":                                &r.tasks.Count,
		"tasks.examples":                             &r.tasks.Examples,
	}
}

func (r *backendRow) item() (*musterv1.Backend, error) {
	b := &r.backend
	b.UsageOnUnknownNodes = &r.used
	b.TasksOnUnknownNodes = &r.tasks
	if r.skew != nil {
		b.ClockSkew = durationpb.New(*r.skew)
	}
	if r.held.GetTime() != nil {
		b.HeldInventory = &r.held
	}
	if b.GetRetiredAt() == nil {
		b.Warnings = warningsOf(b)
	}
	return b, nil
}

// ListBackends returns a page of backends, each with what is wrong with it.
func (s *Server) ListBackends(ctx context.Context, req *musterv1.ListBackendsRequest) (*musterv1.ListBackendsResponse, error) {
	f := &query.Filter{}
	f.Equal("b.name", req.GetBackend())
	if !req.GetIncludeRetired() {
		f.Add("b.retired_at IS NULL")
	}
	backends, next, err := backendList.Page(ctx, s.db, f, req)
	if err != nil {
		return nil, err
	}
	if err := gpus.AddCoverage(ctx, s.db, backends); err != nil {
		return nil, query.Error(err)
	}
	warnings, err := s.gapWarnings(ctx)
	return &musterv1.ListBackendsResponse{Backends: backends, NextPageToken: next, Warnings: warnings}, query.Error(err)
}

func warningsOf(b *musterv1.Backend) (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	if b.GetLastHeardAt() == nil {
		warn("Its agent has yet to report. `muster backends add NAME` prints how to install it.")
	} else if !b.GetOnline() {
		warn("It is offline, so its nodes are stale. Check its agent, or if the cluster is gone, run `muster backends retire NAME`.")
	}
	if held := b.GetHeldInventory(); held != nil {
		warn("An inventory that lists %s and would remove %d is held. It applies itself if one taken from %s on is not empty "+
			"and lacks them too. To decide now, run `muster backends confirm-inventory NAME` or `drop-inventory NAME`.",
			prose.Counted(held.GetListed(), "node"), held.GetWouldRemove(), held.GetAppliesFrom().AsTime().Format(time.RFC3339))
	}
	if uid := b.GetRefusedK8SUid(); uid != "" {
		warn("Another cluster, with uid %s, asked for this name. If it is this one rebuilt, run `muster backends accept-cluster NAME`.", uid)
	}
	if skew := b.GetClockSkew().AsDuration(); skew.Abs() > skewWorthAWarning {
		warn("Its agent's clock is %s off the gateway's. Check time synchronisation on both.", skew.Abs().Round(time.Second))
	}
	if at := b.GetRestampedAt(); at != nil && time.Since(at.AsTime()) < restampWarningFor {
		warn("Some reports' times were missing, unreadable or in the future (or before 2014), so their order is that of their arrival.")
	}
	const hint = "With OSMO's listener or operator, this means that a node's name differs from its kubernetes.io/hostname label."
	if u := b.GetUsageOnUnknownNodes(); u.GetCount() > 0 {
		warn("Usage names %s that its agent never reported (%s). %s",
			prose.Counted(u.GetCount(), "node"), strings.Join(u.GetExamples(), ", "), hint)
	}
	if u := b.GetTasksOnUnknownNodes(); u.GetCount() > 0 {
		warn("Nodes that were never reported (%s) have %s, which will not fail with them. %s",
			strings.Join(u.GetExamples(), ", "), prose.Counted(u.GetCount(), "task"), hint)
	}
	return warnings
}

var agentLogList = query.List[musterv1.AgentLog, *musterv1.AgentLog]{
	Name: "agent-logs",
	From: "nodestate.v1_agent_logs",
	Key:  []query.KeyColumn{query.Time("logged_at"), query.Text("identity")},
	Columns: func(l *musterv1.AgentLog) database.Columns {
		return database.Columns{
			"logged_at":     database.TimestampInto(&l.Time),
			"level":         &l.Level,
			"text":          &l.Text,
			"workflow_uuid": &l.WorkflowUuid,
		}
	},
	Item: query.Itself[musterv1.AgentLog],
}

// ListAgentLogs returns a page of a backend's log.
func (s *Server) ListAgentLogs(ctx context.Context, req *musterv1.ListAgentLogsRequest) (*musterv1.ListAgentLogsResponse, error) {
	f := &query.Filter{}
	f.Add("backend = %s", safetext.Clean(req.GetBackend()))
	logs, next, err := agentLogList.Page(ctx, s.db, f, req)
	return &musterv1.ListAgentLogsResponse{Logs: logs, NextPageToken: next}, err
}
