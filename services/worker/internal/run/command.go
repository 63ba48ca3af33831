// Package run puts the worker's parts together, as a command.
package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/client/connect"
	"example.com/muster/services/internal/client/executor"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/worker/internal/host"
)

type options struct {
	gateway, backend, hostname string
	credentials                connect.Options
	labels, resources          map[string]string
	taints                     []string
	appetite                   executor.Limits
	user, dataDir, workDir     string
	httpAddr                   string
	grace, reportEvery         time.Duration
	taskLogMiB, allLogsMiB     int
	logs                       command.Logs
}

// Command is muster-worker.
func Command() *cobra.Command {
	var o options
	root := &cobra.Command{
		Use: "muster-worker", Short: "Report this host as a node, and run jobs on it", Args: cobra.NoArgs,
		Example: "  muster-worker --gateway https://muster.example.com --backend lab --token-file /etc/muster/token --label site=oslo",
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.serve(cmd.Context()) },
	}
	root.CompletionOptions.DisableDefaultCmd = true
	o.bind(root.PersistentFlags())
	root.AddCommand(&cobra.Command{
		Use: "discover", Short: "Print what this host would offer, and connect to nothing", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.printDiscovery(cmd.Context(), cmd.OutOrStdout()) },
	})
	return root
}

func (o *options) bind(flags *pflag.FlagSet) {
	hostname, _ := os.Hostname() // An empty one is refused with the flag's name.
	state, _ := os.UserCacheDir()
	flags.StringVar(&o.gateway, "gateway", "", "URL of the gateway; https means TLS (required)")
	flags.StringVar(&o.backend, "backend", "", "name of the group of workers that this one is in (required)")
	flags.StringVar(&o.hostname, "hostname", hostname, "name of this node, which no other in the backend may have")
	o.credentials.Bind(flags)
	flags.StringToStringVar(&o.labels, "label", nil, "properties that selectors match exactly, as NAME=VALUE,...")
	flags.StringToStringVar(&o.resources, "resource", nil, "amounts that jobs use up, as NAME=QUANTITY,...; cpu and memory replace what was found")
	flags.StringSliceVar(&o.taints, "taint", nil, "taints, as KEY[=VALUE]:EFFECT,...")
	o.appetite.Bind(flags)
	flags.StringVar(&o.user, "run-as", "nobody", "user that tasks run as, if the worker is root; otherwise they run as the worker does")
	flags.StringVar(&o.dataDir, "data-dir", filepath.Join(cmp.Or(state, "."), "muster", "worker"), "folder for tasks' logs")
	flags.StringVar(&o.workDir, "work-dir", os.TempDir(), "folder in which each task gets an empty one, for as long as it runs")
	flags.StringVar(&o.httpAddr, "http-addr", "127.0.0.1:9109", "address to serve /healthz, /readyz and /metrics on")
	settings.Duration(flags, &o.grace, "stop-grace", 10*time.Second, "time from a task's SIGTERM to its SIGKILL")
	settings.Duration(flags, &o.reportEvery, "report-every", 20*time.Second, "how often to report the node again")
	settings.Int(flags, &o.taskLogMiB, "task-log-mib", 16, 1, 1<<20, "how much of the end of each task's output is kept, at most")
	settings.Int(flags, &o.allLogsMiB, "all-logs-mib", 1024, 1, 1<<30, "how much is kept of the logs of tasks that have ended")
	o.logs.Bind(flags, "json", "info")
}

func usage(err error) error {
	if err == nil {
		return nil
	}
	return &command.ExitError{Code: command.ExitUsage, Err: err}
}

// describe gives the node's report, from what was found and what was said.
func (o *options) describe(h host.Host) (*operatorpb.UpdateNodeBody, error) {
	node := &operatorpb.UpdateNodeBody{Hostname: o.hostname, Available: true, Conditions: []string{"Ready"}, LabelFields: h.Labels(), AllocatableFields: h.Resources()}
	errs := []error{report.CheckName(settings.Name("hostname"), o.hostname), jobs.CheckQuantities(settings.Name("resource"), o.resources)}
	for _, gpu := range resources.GPUs {
		if _, declared := o.resources[gpu]; declared {
			errs = append(errs, fmt.Errorf("%s: GPUs are found, not declared; offer fewer with CUDA_VISIBLE_DEVICES", settings.Name("resource")))
		}
	}
	check := func(flag, key, value string) {
		if problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(problems) > 0 {
			errs = append(errs, fmt.Errorf("%s: %s=%s: %s", settings.Name(flag), key, value, problems[0]))
		}
	}
	for key, value := range o.labels {
		check("label", key, value)
	}
	for _, text := range o.taints {
		pair, effect, _ := strings.Cut(strings.TrimSpace(text), ":")
		key, value, _ := strings.Cut(pair, "=")
		if check("taint", key, value); !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, effect) {
			errs = append(errs, fmt.Errorf("%s: %q must end in :NoSchedule, :PreferNoSchedule or :NoExecute", settings.Name("taint"), text))
		}
		node.Taints = append(node.Taints, &operatorpb.Taint{Key: key, Value: value, Effect: effect})
	}
	node.LabelFields["kubernetes.io/hostname"], node.LabelFields["muster/worker"] = o.hostname, "true"
	maps.Copy(node.LabelFields, o.labels)
	maps.Copy(node.AllocatableFields, o.resources)
	return node, usage(errors.Join(errs...))
}

// credential is nil if tasks run as the worker does.
func (o *options) credential() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	account, err := user.Lookup(o.user)
	if err != nil {
		return nil, usage(fmt.Errorf("%s: %w", settings.Name("run-as"), err))
	}
	// macOS writes nobody's ids as -2.
	id := func(text string) uint32 {
		n, _ := strconv.ParseInt(text, 10, 64) // Ids are numbers on every system that this runs on.
		return uint32(n)
	}
	c := &syscall.Credential{Uid: id(account.Uid), Gid: id(account.Gid)}
	if c.Uid == 0 {
		return nil, usage(fmt.Errorf("%s: tasks are never run as root", settings.Name("run-as")))
	}
	groups, _ := account.GroupIds() // It then has its own group alone.
	for _, group := range groups {
		c.Groups = append(c.Groups, id(group))
	}
	return c, nil
}

func (o *options) printDiscovery(ctx context.Context, out io.Writer) error {
	h, err := host.Discover(ctx)
	if err != nil {
		return err
	}
	node, err := o.describe(h)
	if err != nil {
		return err
	}
	for _, part := range []struct {
		title   string
		entries map[string]string
	}{{"Resources", node.GetAllocatableFields()}, {"Labels", node.GetLabelFields()}} {
		fmt.Fprintln(out, part.title)
		for _, name := range slices.Sorted(maps.Keys(part.entries)) {
			fmt.Fprintf(out, "  %s=%s\n", name, part.entries[name])
		}
	}
	for i, gpu := range h.GPUs {
		fmt.Fprintf(out, "Device %d is %s, %s\n", i, gpu.UUID, gpu.Product)
	}
	for _, reason := range h.LeftOut {
		fmt.Fprintln(out, "Left out:", reason)
	}
	return nil
}
