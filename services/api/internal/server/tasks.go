package server

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/api/internal/paging"
	"example.com/muster/services/internal/database"
	"example.com/muster/services/internal/record"
	"example.com/muster/services/internal/report"
)

const selectTasks = `
	SELECT backend, workflow_uuid, task_uuid, retry_id, node, status, exit_code, message, cause, container, pod_ip,
		namespace, pod_name, owner_kind, owner_name, team, requests, first_reported_at, started_at, finished_at
	FROM taskfailure.v1_tasks`

// ListTasks returns a page of attempts.
func (s *Server) ListTasks(ctx context.Context, req *musterv1.ListTasksRequest) (*musterv1.ListTasksResponse, error) {
	f, err := taskFilter(req)
	if err != nil {
		return nil, err
	}
	tasks, more, err := page(ctx, s.db, selectTasks+f.where()+" ORDER BY backend, task_uuid, retry_id", f.args, req.GetPageSize(), scanTask)
	if err != nil {
		return nil, err
	}
	resp := &musterv1.ListTasksResponse{Tasks: tasks}
	if more {
		last := tasks[len(tasks)-1]
		resp.NextPageToken = paging.Token("tasks", last.GetBackend(), last.GetTaskUuid(), strconv.Itoa(int(last.GetRetryId())))
	}
	return resp, nil
}

func taskFilter(req *musterv1.ListTasksRequest) (f filter, err error) {
	f.equal("backend", req.GetBackend())
	f.equal("node", req.GetNode())
	f.equal("workflow_uuid", req.GetWorkflowUuid())
	f.equal("task_uuid", req.GetTaskUuid())

	var statuses []string
	for _, s := range req.GetStatus() {
		if s = strings.ToUpper(record.CleanText(s)); report.Rank(s) == 0 {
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

	after, err := paging.Key(req.GetPageToken(), "tasks", 3)
	if err != nil || after == nil {
		return f, err
	}
	retry, err := strconv.ParseInt(after[2], 10, 32)
	if err != nil {
		return f, paging.ErrBadToken
	}
	f.add("(backend, task_uuid, retry_id) > (%s, %s, %s)", after[0], after[1], int32(retry))
	return f, nil
}

func scanTask(rows pgx.Rows) (*musterv1.Task, error) {
	var (
		t                        musterv1.Task
		first, started, finished time.Time
	)
	err := rows.Scan(&t.Backend, &t.WorkflowUuid, &t.TaskUuid, &t.RetryId, &t.Node, &t.Status, &t.ExitCode, &t.Message, &t.Cause,
		&t.Container, &t.PodIp, &t.Namespace, &t.PodName, &t.OwnerKind, &t.OwnerName, &t.Team, &t.Requests,
		database.TimeInto(&first), database.TimeInto(&started), database.TimeInto(&finished))
	t.FirstReportedAt, t.StartedAt, t.FinishedAt = record.Timestamp(first), record.Timestamp(started), record.Timestamp(finished)
	return &t, err
}
