package server

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/server/paging"
	"example.com/muster/services/registry"
)

// jobServer implements JobService. Only the list of jobs is read from a view.
type jobServer struct {
	musterv1.UnimplementedJobServiceServer
	api       *Server
	scheduler musterv1.JobServiceClient
}

var jobList = list[*musterv1.Job]{
	name: "jobs", key: []string{"sequence", "id"}, types: []string{"bigint", "text"}, descending: true,
	columns: "id, submitted_by, groups, submitted_at, spec, status", from: "scheduler.v1_jobs",
	scan: func(scan scanFunc) (*musterv1.Job, error) {
		var spec, state []byte
		j := &musterv1.Job{Spec: &musterv1.JobSpec{}, Status: &musterv1.JobStatus{}}
		err := scan(&j.Id, &j.User, &j.Groups, timestampInto(&j.SubmittedAt), &spec, &state)
		return j, cmp.Or(err, proto.Unmarshal(spec, j.Spec), proto.Unmarshal(state, j.Status))
	},
}

func (s *jobServer) ListJobs(ctx context.Context, req *musterv1.ListJobsRequest) (*musterv1.ListJobsResponse, error) {
	var f filter
	f.equal("queue", req.GetQueue())
	f.equal("job_set", req.GetJobSet())
	f.equal("submitted_by", req.GetUser())
	f.search(req.GetSearch(), "id", "name", "job_set", "submitted_by")
	states := commaSeparated(req.GetState())
	for i, state := range states {
		if states[i] = strings.ToLower(state); !slices.Contains(jobs.States, states[i]) {
			return nil, status.Errorf(codes.InvalidArgument, "state %.64q is unknown; use %s", state, strings.Join(jobs.States, ", "))
		}
	}
	if len(states) > 0 {
		f.add("state = ANY (%s)", states)
	}
	found, next, err := jobList.page(ctx, s.api.db, f, req)
	return &musterv1.ListJobsResponse{Jobs: found, NextPageToken: next}, err
}

func (s *jobServer) WatchJobs(req *musterv1.WatchJobsRequest, stream musterv1.JobService_WatchJobsServer) error {
	return relay(s.api.life, s.scheduler.WatchJobs, req, stream)
}

func (s *jobServer) ListExecutors(ctx context.Context, req *musterv1.ListExecutorsRequest) (*musterv1.ListExecutorsResponse, error) {
	const list = "executors"
	size, badSize := paging.Size(req.GetPageSize())
	after, badToken := paging.Key(req.GetPageToken(), list, 2)
	if err := cmp.Or(badSize, badToken); err != nil {
		return nil, err
	}
	resp, err := forward(ctx, registry.Scheduler, s.scheduler.ListExecutors, req)
	if err != nil {
		return nil, err
	}
	keyOf := func(x *musterv1.Executor) []string { return []string{x.GetBackend(), x.GetName()} }
	rest := slices.DeleteFunc(resp.GetExecutors(), func(x *musterv1.Executor) bool { return slices.Compare(keyOf(x), after) <= 0 })
	if resp.Executors = rest[:min(size, len(rest))]; len(rest) > size {
		resp.NextPageToken = paging.Token(list, keyOf(rest[size-1])...)
	}
	return resp, nil
}

func (s *jobServer) SubmitJobs(ctx context.Context, req *musterv1.SubmitJobsRequest) (*musterv1.SubmitJobsResponse, error) {
	return forward(ctx, registry.Scheduler, s.scheduler.SubmitJobs, req)
}

func (s *jobServer) GetJob(ctx context.Context, req *musterv1.GetJobRequest) (*musterv1.GetJobResponse, error) {
	return forward(auth.OnBehalfOf(ctx, auth.CallerOf(ctx)), registry.Scheduler, s.scheduler.GetJob, req)
}

func (s *jobServer) CancelJobs(ctx context.Context, req *musterv1.CancelJobsRequest) (*musterv1.CancelJobsResponse, error) {
	return forward(ctx, registry.Scheduler, s.scheduler.CancelJobs, req)
}

func (s *jobServer) ReprioritizeJobs(ctx context.Context, req *musterv1.ReprioritizeJobsRequest) (*musterv1.ReprioritizeJobsResponse, error) {
	return forward(ctx, registry.Scheduler, s.scheduler.ReprioritizeJobs, req)
}

func (s *jobServer) ExplainJob(ctx context.Context, req *musterv1.ExplainJobRequest) (*musterv1.ExplainJobResponse, error) {
	return forward(ctx, registry.Scheduler, s.scheduler.ExplainJob, req)
}

func (s *jobServer) ReadJobLog(ctx context.Context, req *musterv1.ReadJobLogRequest) (*musterv1.ReadJobLogResponse, error) {
	return forward(auth.OnBehalfOf(ctx, auth.CallerOf(ctx)), registry.Scheduler, s.scheduler.ReadJobLog, req)
}

func (s *jobServer) ListQueues(ctx context.Context, req *musterv1.ListQueuesRequest) (*musterv1.ListQueuesResponse, error) {
	return forward(ctx, registry.Scheduler, s.scheduler.ListQueues, req)
}

func (s *jobServer) ApplyQueues(ctx context.Context, req *musterv1.ApplyQueuesRequest) (*musterv1.ApplyQueuesResponse, error) {
	return forward(ctx, registry.Scheduler, s.scheduler.ApplyQueues, req)
}

func (s *jobServer) DeleteQueue(ctx context.Context, req *musterv1.DeleteQueueRequest) (*musterv1.DeleteQueueResponse, error) {
	return forward(ctx, registry.Scheduler, s.scheduler.DeleteQueue, req)
}

func (s *jobServer) DrainExecutor(ctx context.Context, req *musterv1.DrainExecutorRequest) (*musterv1.DrainExecutorResponse, error) {
	return forward(ctx, registry.Scheduler, s.scheduler.DrainExecutor, req)
}

func (s *jobServer) DisconnectExecutor(ctx context.Context, req *musterv1.DisconnectExecutorRequest) (*musterv1.DisconnectExecutorResponse, error) {
	return forward(ctx, registry.Scheduler, s.scheduler.DisconnectExecutor, req)
}
