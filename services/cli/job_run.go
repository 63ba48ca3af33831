package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/resources"
)

// exitInterrupted is what a shell gives after Ctrl-C.
const exitInterrupted = 130

func runJobCommand(api *client) *cobra.Command {
	var (
		spec              = &musterv1.JobSpec{Run: &musterv1.Workload{Env: map[string]string{}}, Retry: &musterv1.RetryPolicy{}}
		gpus, cpu, memory string
		env, tolerate     []string
		timeLimit         time.Duration
		detach            bool
	)
	cmd := &cobra.Command{
		Use: "run [flags] -- COMMAND...", Short: "Run one job, show its output, and exit as it does",
		Long: `Run one job, show its output, and exit as it does. Ctrl-C cancels it.

It runs as a process on a worker or, with --image, as a pod in a cluster. No shell reads the command.`,
		Example: "  muster job run -- echo hello\n  muster job run --gpus 0.5 --pool lab -- python3 -c 'import torch'",
		RunE: func(cmd *cobra.Command, args []string) error {
			spec.Run.Command = args
			for name, amount := range map[string]string{gpu: gpus, resources.CPU: cpu, resources.Memory: memory} {
				if amount != "" {
					spec.Resources[name] = amount
				}
			}
			for _, pair := range env {
				name, value, _ := strings.Cut(pair, "=")
				spec.Run.Env[name] = value
			}
			for _, key := range tolerate {
				spec.Tolerations = append(spec.Tolerations, &musterv1.Toleration{Key: key, Operator: "Exists"})
			}
			if timeLimit != 0 {
				spec.TimeLimit = durationpb.New(timeLimit)
			}
			if err := jobs.Check(spec); err != nil {
				return usageError("%s", command.Printable(err.Error()))
			}
			return api.runJob(cmd, spec, detach)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&spec.Name, "name", "", "name, with which running it again only shows the first run")
	flags.StringVarP(&spec.Queue, "queue", "q", jobs.DefaultQueue, "queue to wait in")
	flags.StringVar(&spec.JobSet, "set", "", "job set")
	flags.StringVar(&spec.Run.Image, "image", "", "image to run as a pod")
	flags.StringArrayVarP(&env, "env", "e", nil, "NAME=VALUE for its environment; may be repeated")
	flags.StringVar(&gpus, "gpus", "", "NVIDIA GPUs: a whole number, or a share of one such as 0.25")
	flags.StringVar(&cpu, "cpu", "", "cores, such as 2 or 500m")
	flags.StringVar(&memory, "memory", "", "memory, such as 16Gi")
	flags.StringToStringVar(&spec.Resources, "resource", map[string]string{}, "other resources, as NAME=QUANTITY,...")
	flags.StringVarP(&spec.Backend, "backend", "b", "", "only this backend's nodes")
	flags.StringVar(&spec.Pool, "pool", "", "only this pool's nodes")
	flags.StringVarP(&spec.Selector, "selector", "l", "", "only nodes whose labels match")
	flags.StringSliceVar(&tolerate, "tolerate", nil, "keys of taints to tolerate")
	flags.Int32Var(&spec.Priority, "priority", 0, "a higher one goes first within the queue")
	flags.Int32Var(&spec.Replicas, "replicas", 0, "size of its gang; the first replica's output is shown")
	flags.Int32Var(&spec.Retry.MaxAttempts, "max-attempts", 0, "most attempts when nodes are lost; 4 by default")
	flags.DurationVar(&timeLimit, "time-limit", 0, "longest that an attempt may take")
	flags.BoolVarP(&detach, "detach", "d", false, "print the job's id, and leave it running")
	return cmd
}

func (c *client) runJob(cmd *cobra.Command, spec *musterv1.JobSpec, detach bool) error {
	ctx := cmd.Context()
	submissions, err := c.submitSome(ctx, []*musterv1.JobSpec{spec}, false)
	if err != nil {
		return err
	}
	id := submissions[0].GetId()
	if id == "" {
		return usageError("%s", command.Printable(submissions[0].GetReason()))
	}
	if detach {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), id)
		return err
	}
	f := follower{client: c, cmd: cmd, req: &musterv1.ReadJobLogRequest{Id: id}, since: time.Now()}
	if err = f.follow(); ctx.Err() == nil {
		return cmp.Or(err, outcomeOf(f.job))
	}
	req := &musterv1.CancelJobsRequest{Jobs: &musterv1.JobSelection{Ids: []string{id}}, Reason: "its `muster job run` was interrupted"}
	err = c.post(context.WithoutCancel(ctx), "/v1/jobs/cancel", req, &musterv1.CancelJobsResponse{})
	return &command.ExitError{Code: exitInterrupted, Err: cmp.Or(err, errors.New("cancelled "+id))}
}

// A follower copies a job's output, attempt after attempt, until the job has finished.
type follower struct {
	*client
	cmd *cobra.Command
	// req is where it has got to.
	req *musterv1.ReadJobLogRequest
	// only is for one attempt alone.
	only bool
	job  *musterv1.Job
	// since is when the job was last seen to do anything but wait.
	since time.Time
	said  string
}

func (f *follower) say(text string) {
	if text != f.said {
		f.said = text
		fmt.Fprintln(f.cmd.ErrOrStderr(), command.Printable(f.req.GetId()+": "+text))
	}
}

func (f *follower) follow() error {
	ctx := f.cmd.Context()
	return poll(ctx, func() (done bool, err error) {
		if f.job, err = f.getJob(ctx, f.req.GetId()); err != nil {
			return false, err
		}
		state, attempts := f.job.GetStatus().GetState(), f.job.GetStatus().GetAttempts()
		if f.req.Attempt == nil && len(attempts) > 0 {
			f.req.Attempt = new(lastAttempt(f.job).GetNumber())
		}
		for _, a := range attempts {
			if a.GetNumber() < f.req.GetAttempt() {
				continue
			}
			// The job was read first, so an attempt that had ended has no more to come.
			f.req.Attempt = new(a.GetNumber())
			failure := f.copyLog()
			if a.GetEndedAt() == nil {
				break
			}
			if failure != nil && a.GetCause() == "" {
				f.say(failure.Error())
			}
			if f.only {
				return true, nil
			}
			if !jobs.IsFinal(state) || a != lastAttempt(f.job) {
				f.say(fmt.Sprintf("attempt %d ended: %s", a.GetNumber(), a.GetMessage()))
			}
			f.req.Attempt, f.req.Offset = new(a.GetNumber()+1), 0
		}
		f.explainWait(state)
		return jobs.IsFinal(state), nil
	})
}

func (f *follower) explainWait(state string) {
	if state != jobs.Queued {
		f.since = time.Now()
		return
	}
	var x musterv1.ExplainJobResponse
	if time.Since(f.since) > 2*time.Second && f.get(f.cmd.Context(), jobPath(f.req.GetId(), "explanation"), &musterv1.ExplainJobRequest{}, &x) == nil {
		f.since = time.Now().Add(30 * time.Second)
		f.say(x.GetSummary())
	}
}

// copyLog copies all that there is for now.
func (f *follower) copyLog() error {
	for {
		var chunk musterv1.ReadJobLogResponse
		query := &musterv1.ReadJobLogRequest{Attempt: f.req.Attempt, Replica: f.req.GetReplica(), Offset: f.req.GetOffset()}
		if err := f.get(f.cmd.Context(), jobPath(f.req.GetId(), "log"), query, &chunk); err != nil || len(chunk.GetData()) == 0 {
			return err
		}
		if lost := chunk.GetOffset() - f.req.GetOffset(); lost > 0 {
			f.say(fmt.Sprintf("%d bytes of output are no longer kept", lost))
		}
		if _, err := f.cmd.OutOrStdout().Write(chunk.GetData()); err != nil {
			return err
		}
		if f.req.Offset = chunk.GetOffset() + int64(len(chunk.GetData())); chunk.GetEnded() {
			return nil
		}
	}
}

func logsCommand(api *client) *cobra.Command {
	var (
		req     = &musterv1.ReadJobLogRequest{}
		attempt int32
		follow  bool
	)
	cmd := &cobra.Command{Use: "logs ID", Short: "Show a job's output", RunE: func(cmd *cobra.Command, args []string) error {
		f := follower{client: api, cmd: cmd, req: req, only: cmd.Flags().Changed("attempt"), since: time.Now()}
		if req.Id = args[0]; f.only {
			req.Attempt = &attempt
		}
		if !follow {
			return f.copyLog()
		}
		if err := f.follow(); cmd.Context().Err() == nil {
			return err
		}
		return nil
	}}
	cmd.Flags().Int32Var(&attempt, "attempt", 0, "which attempt, from 0; by default the last")
	cmd.Flags().Int32Var(&req.Replica, "replica", 0, "which of a gang's replicas")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the job has finished")
	return cmd
}
