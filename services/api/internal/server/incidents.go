package server

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/views"
	"example.com/muster/services/registry"
)

const (
	maxTimelineSteps = 2000
	// survivorOf is the incident that an id, given twice, stands for now.
	survivorOf = "coalesce((SELECT incident_id FROM taskfailure.v1_incident_aliases WHERE alias = %s), %s)"
)

// incidentServer implements IncidentService.
type incidentServer struct {
	musterv1.UnimplementedIncidentServiceServer
	db          *database.DB
	taskFailure musterv1.IncidentServiceClient
}

func newIncidentServer(env *service.Env) *incidentServer {
	return &incidentServer{db: env.DB, taskFailure: musterv1.NewIncidentServiceClient(env.Peers[registry.TaskFailure])}
}

var incidentList = list[*musterv1.Incident]{
	name: "incidents", key: []string{"started_at", "id"}, types: []string{"timestamptz", "text"}, descending: true,
	columns: views.IncidentColumns, from: "taskfailure.v1_incidents",
	scan: func(scan scanFunc) (*musterv1.Incident, error) { return views.ScanIncident(scan) },
}

func (s *incidentServer) ListIncidents(ctx context.Context, req *musterv1.ListIncidentsRequest) (*musterv1.ListIncidentsResponse, error) {
	var f filter
	f.equal("backend", req.GetBackend())
	for _, in := range [][2]string{{req.GetNode(), "nodes"}, {req.GetTeam(), "teams"}, {req.GetFailureClass(), "classes"}} {
		if in[0] != "" {
			f.add("%s = ANY("+in[1]+")", safetext.Clean(in[0]))
		}
	}
	if class := req.GetFailureClass(); class != "" {
		if err := failure.CheckClasses(class); err != nil {
			return nil, service.Invalid(err)
		}
	}
	if since, until := req.GetSince(), req.GetUntil(); (since != nil && !since.IsValid()) || (until != nil && !until.IsValid()) {
		return nil, status.Error(codes.InvalidArgument, "since and until must be in the years 1 to 9999")
	}
	if req.GetSince() != nil {
		f.add("ended_at >= %s", req.GetSince().AsTime())
	}
	if req.GetUntil() != nil {
		f.add("started_at < %s", req.GetUntil().AsTime())
	}
	f.search(req.GetSearch(), "id", "backend", `array_to_string(nodes, E'\n')`, `array_to_string(teams, E'\n') COLLATE "C"`)
	incidents, next, err := incidentList.page(ctx, s.db, f, req)
	return &musterv1.ListIncidentsResponse{Incidents: incidents, NextPageToken: next}, err
}

func (s *incidentServer) GetIncident(ctx context.Context, req *musterv1.GetIncidentRequest) (*musterv1.GetIncidentResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var f filter
	id := safetext.Clean(req.GetId())
	f.add("id = "+survivorOf, id, id)
	found, err := views.ScanIncident(s.db.QueryRow(ctx, "SELECT "+views.IncidentColumns+" FROM taskfailure.v1_incidents"+f.where(), f.args...).Scan)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, status.Errorf(codes.NotFound, "there is no incident %.64q, or a correction has withdrawn it; 'muster incidents' lists them", id)
	} else if err != nil {
		return nil, queryError(err)
	}
	rows, _ := s.db.Query(ctx, `
		SELECT happened_at, kind, node, detail, coalesce(task_uuid, ''), coalesce(retry_id, 0), coalesce(workflow_uuid, ''), coalesce(team, ''),
			coalesce(failure_class, ''), gpu_hours_lost, coalesce(node_event, ''), node_event_at, coalesce(workload, '')
		FROM taskfailure.v1_incident_events WHERE incident_id = $1
		ORDER BY happened_at, kind, node, task_uuid, retry_id, detail LIMIT $2`, found.GetId(), maxTimelineSteps+1)
	steps, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*musterv1.IncidentEvent, error) {
		var e musterv1.IncidentEvent
		return &e, row.Scan(timestampInto(&e.Time), &e.Kind, &e.Node, &e.Detail, &e.TaskUuid, &e.RetryId, &e.WorkflowUuid, &e.Team,
			&e.FailureClass, &e.GpuHoursLost, &e.NodeEvent, timestampInto(&e.NodeEventTime), &e.Workload)
	})
	return &musterv1.GetIncidentResponse{
		Incident: found, Timeline: steps[:min(len(steps), maxTimelineSteps)], TimelineTruncated: len(steps) > maxTimelineSteps,
	}, queryError(err)
}

// filterByFailure applies the fields of a request for tasks that are about their failure.
func filterByFailure(f *filter, req *musterv1.ListTasksRequest) error {
	if err := failure.CheckClasses(req.GetFailureClass()...); err != nil {
		return service.Invalid(err)
	}
	if len(req.GetFailureClass()) > 0 {
		f.add("failure_class = ANY(%s)", req.GetFailureClass())
	}
	if id := safetext.Clean(req.GetIncidentId()); id != "" {
		f.add("incident_id = "+survivorOf, id, id)
	}
	return nil
}

var flaggedNodeList = list[*musterv1.FlaggedNode]{
	name: "flagged-nodes", key: []string{"backend", "hostname"}, types: []string{"text", "text"},
	columns: "backend, hostname, flagged_at, reason, quarantine", from: "taskfailure.v1_flagged_nodes",
	scan: func(scan scanFunc) (*musterv1.FlaggedNode, error) {
		var n musterv1.FlaggedNode
		return &n, scan(&n.Backend, &n.Hostname, timestampInto(&n.FlaggedAt), &n.Reason, &n.Quarantine)
	},
}

func (s *incidentServer) ListFlaggedNodes(ctx context.Context, req *musterv1.ListFlaggedNodesRequest) (*musterv1.ListFlaggedNodesResponse, error) {
	var f filter
	f.equal("backend", req.GetBackend())
	f.equal("hostname", req.GetHostname())
	nodes, next, err := flaggedNodeList.page(ctx, s.db, f, req)
	return &musterv1.ListFlaggedNodesResponse{Nodes: nodes, NextPageToken: next}, err
}

var webhookList = list[*musterv1.Webhook]{
	name: "webhooks", key: []string{"name"}, types: []string{"text"}, from: "taskfailure.v1_webhooks",
	columns: `name, origin, format, backends, teams, classes, min_nodes, min_tasks, created_at, created_by,
		retrying, failed, last_attempt_at, last_error`,
	scan: func(scan scanFunc) (*musterv1.Webhook, error) {
		var f musterv1.WebhookFilter
		w := &musterv1.Webhook{Filter: &f}
		return w, scan(&w.Name, &w.Origin, &w.Format, &f.Backends, &f.Teams, &f.FailureClasses, &f.MinNodes, &f.MinTasks,
			timestampInto(&w.CreatedAt), &w.CreatedBy, &w.Retrying, &w.Failed, timestampInto(&w.LastAttemptAt), &w.LastError)
	},
}

func (s *incidentServer) ListWebhooks(ctx context.Context, req *musterv1.ListWebhooksRequest) (*musterv1.ListWebhooksResponse, error) {
	webhooks, next, err := webhookList.page(ctx, s.db, filter{}, req)
	return &musterv1.ListWebhooksResponse{Webhooks: webhooks, NextPageToken: next}, err
}

var silenceList = list[*musterv1.Silence]{
	name: "silences", key: []string{"starts_at", "id"}, types: []string{"timestamptz", "text"},
	columns: views.SilenceColumns, from: "taskfailure.v1_silences",
	scan: func(scan scanFunc) (*musterv1.Silence, error) { return views.ScanSilence(scan) },
}

func (s *incidentServer) ListSilences(ctx context.Context, req *musterv1.ListSilencesRequest) (*musterv1.ListSilencesResponse, error) {
	var f filter
	f.equal("backend", req.GetBackend())
	if !req.GetIncludeEnded() {
		f.add("ends_at > now()")
	}
	silences, next, err := silenceList.page(ctx, s.db, f, req)
	return &musterv1.ListSilencesResponse{Silences: silences, NextPageToken: next}, err
}

func (s *incidentServer) ClearNodeFlag(ctx context.Context, req *musterv1.ClearNodeFlagRequest) (*musterv1.ClearNodeFlagResponse, error) {
	return forward(ctx, registry.TaskFailure, s.taskFailure.ClearNodeFlag, req)
}

func (s *incidentServer) CreateWebhook(ctx context.Context, req *musterv1.CreateWebhookRequest) (*musterv1.CreateWebhookResponse, error) {
	return forward(ctx, registry.TaskFailure, s.taskFailure.CreateWebhook, req)
}

func (s *incidentServer) DeleteWebhook(ctx context.Context, req *musterv1.DeleteWebhookRequest) (*musterv1.DeleteWebhookResponse, error) {
	return forward(ctx, registry.TaskFailure, s.taskFailure.DeleteWebhook, req)
}

func (s *incidentServer) TestWebhook(ctx context.Context, req *musterv1.TestWebhookRequest) (*musterv1.TestWebhookResponse, error) {
	return forward(ctx, registry.TaskFailure, s.taskFailure.TestWebhook, req)
}

func (s *incidentServer) CreateSilence(ctx context.Context, req *musterv1.CreateSilenceRequest) (*musterv1.CreateSilenceResponse, error) {
	return forward(ctx, registry.TaskFailure, s.taskFailure.CreateSilence, req)
}

func (s *incidentServer) EndSilence(ctx context.Context, req *musterv1.EndSilenceRequest) (*musterv1.EndSilenceResponse, error) {
	return forward(ctx, registry.TaskFailure, s.taskFailure.EndSilence, req)
}
