package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/cli/internal/manifest"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/model/jobs"
)

const (
	// submitBytes is under the API's limit on a request.
	submitBytes = 768 << 10
	// failoverPatience outlasts a change of the scheduler's leader.
	failoverPatience = 15 * time.Second
)

func isUnreachable(err error) bool {
	exit, ok := errors.AsType[*command.ExitError](err)
	return ok && exit.Code == command.ExitUnreachable
}

// persist repeats a call that is safe to repeat, for as long as a scheduler may take to fail over.
func persist(ctx context.Context, call func() error) error {
	for deadline := time.Now().Add(failoverPatience); ; {
		err := call()
		if !isUnreachable(err) || strings.HasPrefix(err.Error(), "cannot reach the API") || time.Now().After(deadline) || retry.Sleep(ctx, 250*time.Millisecond) != nil {
			return err
		}
	}
}

// submitSome sends as many of the jobs as one request holds. It names those that have no name, so
// that the request can be repeated.
func (c *client) submitSome(ctx context.Context, specs []*musterv1.JobSpec, dryRun bool, assumed ...*musterv1.Queue) ([]*musterv1.Submission, error) {
	req, resp, bytes := &musterv1.SubmitJobsRequest{DryRun: dryRun, AssumedQueues: assumed}, &musterv1.SubmitJobsResponse{}, 0
	for _, spec := range specs[:min(len(specs), jobs.MaxBatch)] {
		spec.Name = cmp.Or(spec.GetName(), strings.ToLower(rand.Text()[:12]))
		encoded, err := protojson.Marshal(spec)
		if err != nil {
			return nil, usageError("the job is not text in UTF-8: %v", err)
		}
		if bytes += len(encoded) + 2; bytes > submitBytes && len(req.GetJobs()) > 0 {
			break
		}
		req.Jobs = append(req.Jobs, spec)
	}
	if err := persist(ctx, func() error { return c.post(ctx, "/v1/jobs", req, resp) }); err != nil {
		return nil, err
	}
	if len(resp.GetSubmissions()) != len(req.GetJobs()) {
		return nil, fmt.Errorf("the API answered for %d of %d jobs", len(resp.GetSubmissions()), len(req.GetJobs()))
	}
	return resp.GetSubmissions(), nil
}

func (c *client) submit(cmd *cobra.Command, specs []*musterv1.JobSpec, dryRun bool, assumed ...*musterv1.Queue) error {
	rejected := 0
	for rest := specs; len(rest) > 0; {
		submissions, err := c.submitSome(cmd.Context(), rest, dryRun, assumed...)
		if err != nil {
			return err
		}
		for i, s := range submissions {
			outcome := s.GetOutcome() + " as " + s.GetId()
			if s.GetOutcome() == jobs.Rejected {
				outcome, rejected = "rejected: "+s.GetReason(), rejected+1
			} else if dryRun && s.GetOutcome() == jobs.WasAccepted {
				outcome = "would be " + outcome
			}
			fmt.Fprintln(cmd.OutOrStdout(), command.Printable("job "+rest[i].GetName()+" "+outcome))
		}
		rest = rest[len(submissions):]
	}
	if rejected > 0 {
		return fmt.Errorf("%d of %d jobs were rejected", rejected, len(specs))
	}
	return nil
}

func submitJobsCommand(api *client) *cobra.Command {
	var (
		from   files
		set    string
		dryRun bool
	)
	cmd := &cobra.Command{
		Use: "submit -f FILE", Short: "Submit the jobs in YAML files", Args: cobra.NoArgs,
		Long: `Submit the jobs in YAML files. Each is accepted or rejected by itself, and one with a name is
submitted only once. A document is like this:

  kind: Job
  name: train-7
  run: {image: pytorch/pytorch:2.9.0-cuda12.8-cudnn9-runtime, command: [python, train.py]}
  resources: {nvidia.com/gpu: 8, cpu: 64, memory: 512Gi}`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			read, err := from.read(cmd)
			if err != nil {
				return err
			}
			specs := manifest.All[*musterv1.JobSpec](read)
			if len(specs) < len(read.Objects) {
				return usageError("not every document is a Job; `muster apply` takes the other kinds")
			}
			for _, spec := range specs {
				spec.JobSet = cmp.Or(set, spec.GetJobSet())
			}
			return api.submit(cmd, specs, dryRun)
		},
	}
	from.bind(cmd)
	cmd.Flags().StringVar(&set, "set", "", "job set for all of them, in place of any in the files")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say whether each would be accepted")
	return cmd
}

// selecting gives a command its jobs, as arguments or by --set.
func selecting(cmd *cobra.Command, api *client) func(ids []string) (*musterv1.JobSelection, error) {
	which := &musterv1.JobSelection{}
	cmd.Flags().StringVar(&which.JobSet, "set", "", "every job of this set")
	cmd.Flags().StringVarP(&which.Queue, "queue", "q", "", "with --set, only those in this queue")
	cmd.ValidArgsFunction = completing(api.jobIDs)
	return func(ids []string) (*musterv1.JobSelection, error) {
		if which.Ids = ids; (len(ids) == 0) == (which.GetJobSet() == "") {
			return nil, usageError("give either jobs' ids or --set")
		}
		return which, nil
	}
}

func cancelJobsCommand(api *client) *cobra.Command {
	var (
		req      = &musterv1.CancelJobsRequest{}
		selected func([]string) (*musterv1.JobSelection, error)
	)
	cmd := change("cancel [ID...]", "Cancel jobs, or a whole job set", cobra.ArbitraryArgs, func(cmd *cobra.Command, ids []string) (_ string, err error) {
		var resp musterv1.CancelJobsResponse
		if req.Jobs, err = selected(ids); err == nil {
			err = persist(cmd.Context(), func() error { return api.post(cmd.Context(), "/v1/jobs/cancel", req, &resp) })
		}
		return fmt.Sprintf("Cancelled %d jobs.", resp.GetCancelled()), err
	})
	selected = selecting(cmd, api)
	cmd.Flags().StringVar(&req.Reason, "reason", "", "why, for those who look later")
	return cmd
}

func reprioritizeCommand(api *client) *cobra.Command {
	var (
		req      = &musterv1.ReprioritizeJobsRequest{}
		selected func([]string) (*musterv1.JobSelection, error)
	)
	cmd := change("reprioritize --priority N [ID...]", "Change jobs' priority", cobra.ArbitraryArgs, func(cmd *cobra.Command, ids []string) (_ string, err error) {
		var resp musterv1.ReprioritizeJobsResponse
		if !cmd.Flags().Changed("priority") {
			return "", usageError("give the new --priority")
		}
		if req.Jobs, err = selected(ids); err == nil {
			err = persist(cmd.Context(), func() error { return api.post(cmd.Context(), "/v1/jobs/reprioritize", req, &resp) })
		}
		return fmt.Sprintf("Gave %d jobs the priority %d.", resp.GetChanged(), req.GetPriority()), err
	})
	selected, cmd.Aliases = selecting(cmd, api), []string{"reprioritise"}
	cmd.Flags().Int32Var(&req.Priority, "priority", 0, "the new priority; a higher one goes first")
	return cmd
}

// outcomeOf is nil for success, and otherwise carries the job's exit code if a shell could give it.
func outcomeOf(j *musterv1.Job) error {
	s := j.GetStatus()
	if s.GetState() == jobs.Succeeded {
		return nil
	}
	code := int(s.GetExitCode())
	if code < 1 || code > 255 {
		code = command.ExitFailure
	}
	return &command.ExitError{Code: code, Err: errors.New(command.Printable(j.GetId() + " " + s.GetState() + ": " + s.GetReason()))}
}

func waitCommand(api *client) *cobra.Command {
	var (
		timeout  time.Duration
		selected func([]string) (*musterv1.JobSelection, error)
	)
	cmd := &cobra.Command{Use: "wait [ID...]", Short: "Wait until jobs have finished, and fail unless all succeeded", RunE: func(cmd *cobra.Command, ids []string) error {
		which, err := selected(ids)
		if err != nil {
			return err
		}
		ctx := cmd.Context()
		if timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		if err = api.await(ctx, which); ctx.Err() != nil {
			return errors.New("stopped waiting before they had all finished")
		}
		return err
	}}
	selected = selecting(cmd, api)
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "give up after this long; 0 waits for ever")
	return cmd
}

// poll calls check until it is done. Once it has worked, it outlasts any outage.
func poll(ctx context.Context, check func() (done bool, err error)) error {
	worked := false
	for pause := 20 * time.Millisecond; ; pause = min(pause*5/4, time.Second) {
		var done bool
		err := persist(ctx, func() (err error) {
			done, err = check()
			return err
		})
		if worked = worked || err == nil; (err != nil && (!worked || !isUnreachable(err))) || (err == nil && done) {
			return err
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (c *client) await(ctx context.Context, which *musterv1.JobSelection) (failure error) {
	for _, id := range which.GetIds() {
		var j *musterv1.Job
		if err := poll(ctx, func() (_ bool, err error) {
			j, err = c.getJob(ctx, id)
			return jobs.IsFinal(j.GetStatus().GetState()), err
		}); err != nil {
			return err
		}
		failure = cmp.Or(failure, outcomeOf(j))
	}
	if which.GetJobSet() == "" {
		return failure
	}
	first := func(states ...string) (*musterv1.Job, error) {
		found, _, err := c.listJobs(ctx, &musterv1.ListJobsRequest{JobSet: which.GetJobSet(), Queue: which.GetQueue(), State: states}, 1)
		return append(found, nil)[0], err
	}
	if member, err := first(); err != nil || member == nil {
		return cmp.Or(err, notFound("no job is in the set %s", strconv.Quote(which.GetJobSet())))
	}
	if err := poll(ctx, func() (bool, error) {
		unfinished, err := first(jobs.Queued, jobs.Starting, jobs.Running, jobs.Stopping)
		return unfinished == nil, err
	}); err != nil {
		return err
	}
	unsuccessful, err := first(jobs.Failed, jobs.Cancelled)
	if unsuccessful == nil {
		return err
	}
	return outcomeOf(unsuccessful)
}
