package server

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/report"
)

var taskList = list[*musterv1.Task]{
	name: "tasks", key: []string{"backend", "task_uuid", "retry_id"}, types: []string{"text", "text", "int"}, scan: scanTask,
	columns: `backend, workflow_uuid, task_uuid, retry_id, node, status, exit_code, message, cause, container, pod_ip,
		namespace, pod_name, owner_kind, owner_name, team, requests, first_reported_at, started_at, finished_at,
		coalesce(failure_class, ''), coalesce(incident_id, ''), coalesce(node_event, ''), node_event_at,
		placed_at, deletion_began_at, restarts, reason, image`,
	from: "taskfailure.v1_tasks",
}

// ListTasks returns a page of attempts.
func (s *Server) ListTasks(ctx context.Context, req *musterv1.ListTasksRequest) (*musterv1.ListTasksResponse, error) {
	f, err := taskFilter(req)
	if err != nil {
		return nil, err
	}
	ordered := taskList
	if req.GetNewestFirst() {
		ordered.name, ordered.descending = "tasks-newest-first", true
		ordered.key, ordered.types = append([]string{"first_reported_at"}, taskList.key...), append([]string{"timestamptz"}, taskList.types...)
	}
	tasks, next, err := ordered.page(ctx, s.db, f, req)
	return &musterv1.ListTasksResponse{Tasks: tasks, NextPageToken: next}, err
}

func taskFilter(req *musterv1.ListTasksRequest) (f filter, err error) {
	f.equal("backend", req.GetBackend())
	f.equal("node", req.GetNode())
	f.equal("workflow_uuid", req.GetWorkflowUuid())
	f.equal("task_uuid", req.GetTaskUuid())
	f.equal("team", req.GetTeam())
	f.search(req.GetSearch(), "task_uuid", "workflow_uuid", "pod_name", "node", `concat_ws('/', namespace, owner_kind, owner_name)`, "team", "reason", "message")
	if since := req.GetSince(); since.IsValid() {
		f.add("finished_at IS NULL OR finished_at >= %s", since.AsTime())
	} else if since != nil {
		return f, status.Error(codes.InvalidArgument, "since must be in the years 1 to 9999")
	}

	var statuses []string
	for _, s := range req.GetStatus() {
		if s = strings.ToUpper(safetext.Clean(s)); report.Rank(s) == 0 {
			return f, status.Errorf(codes.InvalidArgument,
				"status %.64q is unknown; use SCHEDULING, INITIALIZING, RUNNING, COMPLETED or one that starts with FAILED", s)
		}
		statuses = append(statuses, s)
	}
	if len(statuses) > 0 {
		f.add("status = ANY(%s) OR (%s AND starts_with(status, 'FAILED'))", statuses, slices.Contains(statuses, report.Failed))
		if !slices.ContainsFunc(statuses, report.IsFinished) {
			// This selects nothing more, but lets PostgreSQL use the index of unfinished attempts.
			f.add("finished_at IS NULL")
		}
	}
	err = filterByFailure(&f, req)
	return f, err
}

func scanTask(scan scanFunc) (*musterv1.Task, error) {
	var t musterv1.Task
	return &t, scan(&t.Backend, &t.WorkflowUuid, &t.TaskUuid, &t.RetryId, &t.Node, &t.Status, &t.ExitCode, &t.Message, &t.Cause,
		&t.Container, &t.PodIp, &t.Namespace, &t.PodName, &t.OwnerKind, &t.OwnerName, &t.Team, &t.Requests,
		timestampInto(&t.FirstReportedAt), timestampInto(&t.StartedAt), timestampInto(&t.FinishedAt),
		&t.FailureClass, &t.IncidentId, &t.NodeEvent, timestampInto(&t.NodeEventTime),
		timestampInto(&t.PlacedAt), timestampInto(&t.DeletionBeganAt), &t.Restarts, &t.Reason, &t.Image)
}

var taskEventList = list[*musterv1.TaskEvent]{
	name: "task-events", key: []string{"happened_at", "retry_id", "identity"}, types: []string{"timestamptz", "int", "text"},
	columns: "retry_id, happened_at, condition, reason, message", from: "taskfailure.v1_task_events",
	scan: func(scan scanFunc) (*musterv1.TaskEvent, error) {
		var e musterv1.TaskEvent
		return &e, scan(&e.RetryId, timestampInto(&e.Time), &e.Condition, &e.Reason, &e.Message)
	},
}

// ListTaskEvents returns a page of a task's pod events and conditions.
func (s *Server) ListTaskEvents(ctx context.Context, req *musterv1.ListTaskEventsRequest) (*musterv1.ListTaskEventsResponse, error) {
	var f filter
	f.add("(backend, task_uuid) = (%s, %s)", safetext.Clean(req.GetBackend()), safetext.Clean(req.GetTaskUuid()))
	if req.RetryId != nil {
		f.add("retry_id = %s", req.GetRetryId())
	}
	events, next, err := taskEventList.page(ctx, s.db, f, req)
	return &musterv1.ListTaskEventsResponse{Events: events, NextPageToken: next}, err
}
