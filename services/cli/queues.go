package cli

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
)

func queuesCommand() *cobra.Command {
	var (
		api    client
		output format
	)
	type state = *musterv1.QueueState
	cmd := &cobra.Command{
		Use: "queues", Aliases: []string{"queue"}, Short: "List queues, and what each holds", Args: cobra.NoArgs,
		Long: "List queues, and what each holds. `muster apply -f` creates and changes them.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			var resp musterv1.ListQueuesResponse
			if err := api.get(cmd.Context(), "/v1/queues", &musterv1.ListQueuesRequest{}, &resp); err != nil {
				return err
			}
			return listing[state]{whole: &resp, rows: resp.GetQueues(), table: []column[state]{
				{"name", func(q state) string { return q.GetQueue().GetName() }},
				{"weight", func(q state) string { return decimal(cmp.Or(q.GetQueue().GetWeight(), 1), 3) }},
				{"queued", func(q state) string { return strconv.Itoa(int(q.GetQueued())) }},
				{"active", func(q state) string { return strconv.Itoa(int(q.GetActive())) }},
				{"share", func(q state) string { return decimal(100*q.GetDominantShare(), 1) + "%" }},
				{"used", func(q state) string { return amountsText(q.GetUsed()) }},
				{"guarantee", func(q state) string { return pairs(q.GetQueue().GetGuarantee()) }},
				{"limit", func(q state) string { return pairs(q.GetQueue().GetLimit()) }},
			}}.print(cmd, output)
		},
	}
	api.bind(cmd.PersistentFlags())
	output.bind(cmd.Flags())
	cmd.AddCommand(change("delete NAME", "Delete a queue that has no unfinished jobs", cobra.ExactArgs(1), func(cmd *cobra.Command, args []string) (string, error) {
		return "Deleted queue " + args[0] + ".",
			api.post(cmd.Context(), "/v1/queues/"+url.PathEscape(args[0])+"/delete", &musterv1.DeleteQueueRequest{}, &musterv1.DeleteQueueResponse{})
	}))
	return cmd
}

func amountsText(amounts map[string]float64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		parts = append(parts, name+"="+readableAmount(name, amounts[name]))
	}
	return strings.Join(parts, ",")
}

func executorsCommand() *cobra.Command {
	var (
		api    client
		output format
		req    = &musterv1.ListExecutorsRequest{}
	)
	type executor = *musterv1.Executor
	cmd := &cobra.Command{
		Use: "executors", Aliases: []string{"executor"}, Short: "List the workers and agents that run jobs", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := allPages(func(token string) ([]executor, string, error) {
				var resp musterv1.ListExecutorsResponse
				req.PageSize, req.PageToken = 5000, token
				err := api.get(cmd.Context(), "/v1/executors", req, &resp)
				return resp.GetExecutors(), resp.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return listing[executor]{whole: &musterv1.ListExecutorsResponse{Executors: all}, rows: all, empty: "No executors.", table: []column[executor]{
				{"backend", executor.GetBackend}, {"name", executor.GetName}, {"runs", executor.GetRuns}, {"state", executor.GetState},
				{"tasks", func(x executor) string { return strconv.Itoa(int(x.GetTasks())) }},
				{"heard", func(x executor) string { return age(x.GetLastHeardAt()) }},
				{"version", executor.GetVersion},
			}}.print(cmd, output)
		},
	}
	api.bind(cmd.PersistentFlags())
	output.bind(cmd.Flags())
	cmd.Flags().StringVarP(&req.Backend, "backend", "b", "", "only this backend's executors")

	about := func(verb, summary string, run func(cmd *cobra.Command, path string) (string, error)) *cobra.Command {
		var path string
		cmd := change(verb+" BACKEND/NAME", summary, cobra.ExactArgs(1), func(cmd *cobra.Command, _ []string) (string, error) {
			return run(cmd, path)
		})
		cmd.PreRunE = func(_ *cobra.Command, args []string) error {
			backend, name, _ := strings.Cut(args[0], "/")
			if backend == "" || name == "" {
				return usageError("name the executor as BACKEND/NAME")
			}
			path = backendPath(backend, "executors", name)
			return nil
		}
		return cmd
	}
	cmd.AddCommand(
		about("drain", "Give an executor no more jobs, and let its tasks finish", func(cmd *cobra.Command, path string) (string, error) {
			var resp musterv1.DrainExecutorResponse
			err := api.post(cmd.Context(), path+"/drain", &musterv1.DrainExecutorRequest{}, &resp)
			return fmt.Sprintf("It gets no more jobs, and has %d tasks left.", resp.GetTasksLeft()), err
		}),
		about("undrain", "Give an executor jobs again", func(cmd *cobra.Command, path string) (string, error) {
			return "It gets jobs again.", api.post(cmd.Context(), path+"/drain", &musterv1.DrainExecutorRequest{Undo: true}, &musterv1.DrainExecutorResponse{})
		}),
		destructive(about("disconnect", "Tell an executor to stop its tasks and leave", func(cmd *cobra.Command, path string) (string, error) {
			if err := askFirst(cmd, "This stops all of the executor's tasks. Their jobs are retried as their policies say."); err != nil {
				return "", err
			}
			return "It has been told to leave.", api.post(cmd.Context(), path+"/disconnect", &musterv1.DisconnectExecutorRequest{}, &musterv1.DisconnectExecutorResponse{})
		})))
	return cmd
}
