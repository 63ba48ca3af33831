package cli

import (
	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/cli/internal/manifest"
)

// An applier sends each kind of object in its own request.
type applier struct {
	client
	cmd           *cobra.Command
	dryRun, prune bool
}

func applyCommand() *cobra.Command {
	var (
		a    applier
		from files
	)
	a.cmd = &cobra.Command{
		Use: "apply -f FILE", Short: "Create or replace what YAML files describe", Args: cobra.NoArgs,
		Long: `Create or replace pools, queues, descriptions and applications, and submit plans and jobs, from
YAML files. Nothing is sent unless every file can be read. Each of the first four kinds is applied
all or none. A document is like this:

  kind: Pool
  name: training
  selector: nvidia.com/gpu.family in (hopper, blackwell)
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}`,
		Example: "  muster apply -f pools/ --prune --dry-run",
		RunE: func(cmd *cobra.Command, _ []string) error {
			set, err := from.read(cmd)
			if err != nil {
				return err
			}
			for _, job := range manifest.All[*musterv1.JobSpec](set) {
				if job.GetName() == "" {
					return usageError("a job that is applied needs a name, lest it run again each time; `muster job submit` takes one without")
				}
			}
			// Each may refer to those before it.
			for _, apply := range []func(*manifest.Set) error{a.pools, a.queues, a.descriptions, a.applications, a.plans, a.jobs} {
				if err := apply(set); err != nil {
					return err
				}
			}
			return nil
		},
	}
	flags := a.cmd.Flags()
	a.bind(flags)
	from.bind(a.cmd)
	flags.BoolVar(&a.dryRun, "dry-run", false, "only show what would change")
	flags.BoolVar(&a.prune, "prune", false, "delete the pools that the files lack, if they have any")
	return a.cmd
}

func (a *applier) pools(set *manifest.Set) error {
	req, resp := &musterv1.ApplyPoolsRequest{Pools: manifest.All[*musterv1.Pool](set), DryRun: a.dryRun, Prune: a.prune}, &musterv1.ApplyPoolsResponse{}
	if len(req.GetPools()) == 0 {
		return nil
	}
	err := a.post(a.cmd.Context(), "/v1/pools", req, resp)
	for _, c := range resp.GetChanges() {
		printChange(a.cmd.OutOrStdout(), "pool "+c.GetName(), c.GetAction(), a.dryRun, poolFacts(c.GetBefore()), poolFacts(c.GetAfter()))
	}
	return err
}

func (a *applier) queues(set *manifest.Set) error {
	req, resp := &musterv1.ApplyQueuesRequest{Queues: manifest.All[*musterv1.Queue](set), DryRun: a.dryRun}, &musterv1.ApplyQueuesResponse{}
	if len(req.GetQueues()) == 0 {
		return nil
	}
	err := a.post(a.cmd.Context(), "/v1/queues", req, resp)
	for _, c := range resp.GetChanges() {
		printChange(a.cmd.OutOrStdout(), "queue "+c.GetName(), c.GetAction(), a.dryRun, factsOf(c.GetBefore()), factsOf(c.GetAfter()))
	}
	return err
}

func (a *applier) jobs(set *manifest.Set) error {
	var assumed []*musterv1.Queue
	if a.dryRun {
		assumed = manifest.All[*musterv1.Queue](set)
	}
	return a.submit(a.cmd, manifest.All[*musterv1.JobSpec](set), a.dryRun, assumed...)
}

func (a *applier) descriptions(set *manifest.Set) error {
	req, resp := &musterv1.ApplyDescriptionsRequest{Descriptions: manifest.All[*musterv1.Description](set), DryRun: a.dryRun}, &musterv1.ApplyDescriptionsResponse{}
	if len(req.GetDescriptions()) == 0 {
		return nil
	}
	err := a.post(a.cmd.Context(), "/v1/descriptions", req, resp)
	for _, c := range resp.GetChanges() {
		printChange(a.cmd.OutOrStdout(), "description "+c.GetName(), c.GetAction(), a.dryRun, factsOf(c.GetBefore()), factsOf(c.GetAfter()))
	}
	return err
}

func (a *applier) applications(set *manifest.Set) error {
	req, resp := &musterv1.ApplyApplicationsRequest{Applications: manifest.All[*musterv1.Application](set), DryRun: a.dryRun}, &musterv1.ApplyApplicationsResponse{}
	if len(req.GetApplications()) == 0 {
		return nil
	}
	err := persist(a.cmd.Context(), func() error { return a.post(a.cmd.Context(), "/v1/applications", req, resp) })
	for _, c := range resp.GetChanges() {
		printChange(a.cmd.OutOrStdout(), "application "+c.GetName(), c.GetAction(), a.dryRun, factsOf(c.GetBefore()), factsOf(c.GetAfter()))
	}
	return err
}

func (a *applier) plans(set *manifest.Set) error {
	for _, plan := range manifest.All[*musterv1.Plan](set) {
		req := &musterv1.SubmitPlanRequest{Plan: plan, DryRun: a.dryRun}
		if err := persist(a.cmd.Context(), func() error { return a.post(a.cmd.Context(), "/v1/plans", req, &musterv1.SubmitPlanResponse{}) }); err != nil {
			return err
		}
		printChange(a.cmd.OutOrStdout(), "plan "+plan.GetName(), "accepted", a.dryRun, nil, nil)
	}
	return nil
}
