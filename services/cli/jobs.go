package cli

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/jobs"
)

func jobPath(id string, rest ...string) string {
	return strings.Join(append([]string{"/v1/jobs", url.PathEscape(id)}, rest...), "/")
}

func jobsCommand() *cobra.Command {
	var (
		api    client
		output format
		watch  bool
		limit  int32
		req    = &musterv1.ListJobsRequest{}
	)
	cmd := &cobra.Command{
		Use: "jobs", Aliases: []string{"job"}, Short: "List, run and manage jobs", Args: cobra.NoArgs,
		Example: "  muster job run --gpus 1 -- nvidia-smi\n  muster jobs --set sweep --watch",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if watch {
				return api.watchJobs(cmd, req, limit, &liveListing[*musterv1.Job]{out: cmd.OutOrStdout(), format: output, table: jobTable, csv: jobCSV})
			}
			found, more, err := api.listJobs(cmd.Context(), req, limit)
			if err != nil {
				return err
			}
			if more {
				defer fmt.Fprintf(cmd.ErrOrStderr(), "These are the newest %d. --limit 0 lists all.\n", limit)
			}
			return listing[*musterv1.Job]{whole: &musterv1.ListJobsResponse{Jobs: found}, rows: found, table: jobTable, csv: jobCSV, empty: "No jobs."}.print(cmd, output)
		},
	}
	api.bind(cmd.PersistentFlags())
	flags := cmd.Flags()
	output.bind(flags)
	flags.StringVarP(&req.Queue, "queue", "q", "", "only this queue's jobs")
	flags.StringVar(&req.JobSet, "set", "", "only this job set's")
	flags.StringVar(&req.User, "user", "", "only those that this user submitted")
	flags.StringSliceVar(&req.State, "state", nil, "only these states: "+strings.Join(jobs.States, ", "))
	flags.StringVar(&req.Search, "search", "", "only jobs with this text in their id, name, set or user")
	flags.Int32Var(&limit, "limit", 500, "most jobs to list, newest first; 0 for all")
	flags.BoolVarP(&watch, "watch", "w", false, "go on to print each job whose state changes")
	cmd.AddCommand(runJobCommand(&api), submitJobsCommand(&api), cancelJobsCommand(&api), reprioritizeCommand(&api), waitCommand(&api))
	for _, about := range []*cobra.Command{describeJobCommand(&api), explainCommand(&api), logsCommand(&api)} {
		about.Args, about.ValidArgsFunction = cobra.ExactArgs(1), completing(api.jobIDs)
		cmd.AddCommand(about)
	}
	return cmd
}

func (c *client) listJobs(ctx context.Context, req *musterv1.ListJobsRequest, limit int32) (found []*musterv1.Job, more bool, err error) {
	req = proto.CloneOf(req)
	for {
		var resp musterv1.ListJobsResponse
		if req.PageSize = 2000; limit > 0 {
			req.PageSize = min(req.GetPageSize(), limit-int32(len(found)))
		}
		err := c.get(ctx, "/v1/jobs", req, &resp)
		found, req.PageToken = append(found, resp.GetJobs()...), resp.GetNextPageToken()
		if more = req.GetPageToken() != ""; err != nil || !more || len(found) == int(limit) {
			return found, more, err
		}
	}
}

func (c *client) jobIDs(ctx context.Context, _ string) ([]string, error) {
	found, _, err := c.listJobs(ctx, &musterv1.ListJobsRequest{}, 100)
	return xslices.Map(found, (*musterv1.Job).GetId), err
}

func (c *client) getJob(ctx context.Context, id string) (*musterv1.Job, error) {
	var resp musterv1.GetJobResponse
	err := c.get(ctx, jobPath(id), &musterv1.GetJobRequest{}, &resp)
	return resp.GetJob(), err
}

func (c *client) watchJobs(cmd *cobra.Command, req *musterv1.ListJobsRequest, limit int32, live *liveListing[*musterv1.Job]) error {
	begin := func() error {
		found, _, err := c.listJobs(cmd.Context(), req, limit)
		if slices.Reverse(found); err != nil {
			return err
		}
		return live.print(found)
	}
	unwanted := func(j *musterv1.Job) bool {
		text := strings.Join([]string{j.GetId(), j.GetSpec().GetName(), j.GetSpec().GetJobSet(), j.GetUser()}, "\n")
		inState := func(state string) bool { return strings.EqualFold(state, j.GetStatus().GetState()) }
		return (req.GetUser() != "" && j.GetUser() != req.GetUser()) || (len(req.GetState()) > 0 && !slices.ContainsFunc(req.GetState(), inState)) ||
			!strings.Contains(strings.ToLower(text), strings.ToLower(req.GetSearch()))
	}
	watched := &musterv1.WatchJobsRequest{Queue: req.GetQueue(), JobSet: req.GetJobSet()}
	return followChanges(cmd, c, "/v1/watch/jobs", watched, begin, func(resp *musterv1.WatchJobsResponse) error {
		return live.print(slices.DeleteFunc(xslices.Map(resp.GetChanges(), (*musterv1.JobChange).GetJob), unwanted))
	})
}

func lastAttempt(j *musterv1.Job) *musterv1.JobAttempt {
	if attempts := j.GetStatus().GetAttempts(); len(attempts) > 0 {
		return attempts[len(attempts)-1]
	}
	return nil
}

func nodesOf(a *musterv1.JobAttempt) string {
	tasks := a.GetTasks()
	switch len(tasks) {
	case 0:
		return ""
	case 1:
		return tasks[0].GetBackend() + "/" + tasks[0].GetHostname()
	}
	return fmt.Sprintf("%s/%s +%d", tasks[0].GetBackend(), tasks[0].GetHostname(), len(tasks)-1)
}

func optionalNumber(n *int32) string {
	if n == nil {
		return ""
	}
	return strconv.Itoa(int(*n))
}

var jobColumns = []column[*musterv1.Job]{
	{"id", (*musterv1.Job).GetId},
	{"name", func(j *musterv1.Job) string { return j.GetSpec().GetName() }},
	{"queue", func(j *musterv1.Job) string { return j.GetSpec().GetQueue() }},
	{"set", func(j *musterv1.Job) string { return j.GetSpec().GetJobSet() }},
	{"state", func(j *musterv1.Job) string { return j.GetStatus().GetState() }},
	{"priority", func(j *musterv1.Job) string { return strconv.Itoa(int(j.GetStatus().GetPriority())) }},
	{"node", func(j *musterv1.Job) string { return nodesOf(lastAttempt(j)) }},
	{"exit", func(j *musterv1.Job) string { return optionalNumber(j.GetStatus().ExitCode) }},
}

var jobReason = column[*musterv1.Job]{"reason", func(j *musterv1.Job) string { return j.GetStatus().GetReason() }}

var jobTable = slices.Concat(jobColumns, []column[*musterv1.Job]{{"age", func(j *musterv1.Job) string { return age(j.GetSubmittedAt()) }}, jobReason})

var jobCSV = slices.Concat(jobColumns, []column[*musterv1.Job]{
	{"user", (*musterv1.Job).GetUser},
	{"submitted_at", func(j *musterv1.Job) string { return exactTime(j.GetSubmittedAt()) }},
	{"finished_at", func(j *musterv1.Job) string { return exactTime(j.GetStatus().GetFinishedAt()) }},
	jobReason,
})

func describeJobCommand(api *client) *cobra.Command {
	var output format
	cmd := &cobra.Command{Use: "describe ID", Short: "Show a job and its attempts", RunE: func(cmd *cobra.Command, args []string) error {
		j, err := api.getJob(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if output != "table" {
			return listing[*musterv1.Job]{whole: j, rows: []*musterv1.Job{j}, csv: jobCSV}.print(cmd, output)
		}
		d := &description{out: cmd.OutOrStdout()}
		for _, c := range jobCSV {
			d.field(strings.ToUpper(c.name[:1])+strings.TrimSuffix(c.name[1:], "_at"), c.value(j))
		}
		d.field("Groups", strings.Join(j.GetGroups(), ", "))
		spec := proto.CloneOf(j.GetSpec())
		if spec.Queue, spec.JobSet = "", ""; spec.GetRun().GetImage() != "" {
			spec.Run.Pod = nil
		}
		d.field("Spec", factsOf(spec)...)
		describeRows(d, "Attempts", []column[*musterv1.JobAttempt]{
			{"attempt", func(a *musterv1.JobAttempt) string { return strconv.Itoa(int(a.GetNumber())) }},
			{"node", nodesOf},
			{"leased", func(a *musterv1.JobAttempt) string { return age(a.GetLeasedAt()) }},
			{"ended", func(a *musterv1.JobAttempt) string { return age(a.GetEndedAt()) }},
			{"cause", (*musterv1.JobAttempt).GetCause},
			{"message", (*musterv1.JobAttempt).GetMessage},
		}, j.GetStatus().GetAttempts())
		return d.err
	}}
	output.bind(cmd.Flags())
	return cmd
}

func explainCommand(api *client) *cobra.Command {
	var output format
	cmd := &cobra.Command{Use: "explain ID", Short: "Say why a job waits, what it needs and what is free", RunE: func(cmd *cobra.Command, args []string) error {
		var x musterv1.ExplainJobResponse
		if err := api.get(cmd.Context(), jobPath(args[0], "explanation"), &musterv1.ExplainJobRequest{}, &x); err != nil {
			return err
		}
		resources := slices.Sorted(maps.Keys(x.GetNeeds()))
		needs := []column[string]{
			{"resource", func(name string) string { return name }},
			{"needed", func(name string) string { return readableAmount(name, x.GetNeeds()[name]) }},
			{"most_free_on_one_node", func(name string) string { return readableAmount(name, x.GetMostFree()[name]) }},
		}
		if output != "table" {
			return listing[string]{whole: &x, rows: resources, table: needs}.print(cmd, output)
		}
		d := &description{out: cmd.OutOrStdout()}
		if d.field("Why", x.GetSummary()); x.GetState() != jobs.Queued {
			return d.err
		}
		d.field("Replicas", strconv.Itoa(int(x.GetReplicas())))
		d.field("Ahead of it", fmt.Sprint(x.GetJobsAhead(), " jobs in its queue"))
		d.field("Room on", fmt.Sprint(x.GetNodesWithRoom(), " nodes"))
		describeRows(d, "Each replica", needs, resources)
		describeRows(d, "Nodes that cannot take it", []column[string]{
			{"nodes", func(reason string) string { return strconv.Itoa(int(x.GetExcluded()[reason])) }},
			{"reason", func(reason string) string { return reason }},
		}, slices.Sorted(maps.Keys(x.GetExcluded())))
		return d.err
	}}
	output.bind(cmd.Flags())
	return cmd
}
