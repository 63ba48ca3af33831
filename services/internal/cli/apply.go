package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/command"
	"example.com/muster/services/internal/manifest"
)

func applyCommand() *cobra.Command {
	var (
		api   client
		paths []string
		req   = &musterv1.ApplyPoolsRequest{}
	)
	cmd := &cobra.Command{
		Use: "apply -f FILE", Short: "Create or replace pools from YAML files", Args: cobra.NoArgs,
		Long: `Create or replace pools from YAML files, all or none. Each document is like this:

  kind: Pool
  name: training
  selector: nvidia.com/gpu.family in (hopper, blackwell)
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}`,
		Example: "  muster apply -f pools/ --prune --dry-run",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(paths) == 0 {
				return usageError("name a file or a folder with -f, or standard input with -f -")
			}
			var set manifest.Set
			for _, path := range paths {
				if err := readManifests(&set, path, cmd.InOrStdin()); err != nil {
					return usageError("%s", command.Printable(err.Error()))
				}
			}
			for _, object := range set.Objects {
				if p, ok := object.(*musterv1.Pool); ok {
					req.Pools = append(req.Pools, p)
				}
			}
			if len(req.GetPools()) == 0 {
				return usageError("there are no documents in %s, so nothing was changed", strings.Join(paths, ", "))
			}
			var resp musterv1.ApplyPoolsResponse
			if err := api.post(cmd.Context(), "/v1/pools", req, &resp); err != nil {
				return err
			}
			for _, change := range resp.GetChanges() {
				printPoolChange(cmd.OutOrStdout(), change, req.GetDryRun())
			}
			return nil
		},
	}
	flags := cmd.Flags()
	api.bind(flags)
	flags.StringArrayVarP(&paths, "filename", "f", nil, "a file, a folder of .yaml and .yml files, or - for standard input; may be repeated")
	flags.BoolVar(&req.DryRun, "dry-run", false, "only show what would change")
	flags.BoolVar(&req.Prune, "prune", false, "delete the pools that the files lack")
	return cmd
}

func readManifests(set *manifest.Set, path string, stdin io.Reader) error {
	if path == "-" {
		return set.Read("standard input", stdin)
	}
	// Folders within are read too: with --prune, a file that is passed over would lose its pools.
	return filepath.WalkDir(asFolder(path), func(name string, entry os.DirEntry, err error) error {
		switch named := filepath.Clean(name) == filepath.Clean(path); {
		case err != nil:
			return err
		case !named && entry.IsDir() && strings.HasPrefix(entry.Name(), "."):
			return filepath.SkipDir
		case entry.IsDir():
			return nil
		case !named && (strings.HasPrefix(entry.Name(), ".") || !slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(name)))):
			return nil
		}
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		return set.Read(name, file)
	})
}

// asFolder ends a folder's path with a separator, which makes a walk follow it if it is a link.
func asFolder(path string) string {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return path + string(filepath.Separator)
	}
	return path
}

func printPoolChange(out io.Writer, change *musterv1.PoolChange, dryRun bool) {
	if !dryRun || change.GetAction() == "unchanged" {
		fmt.Fprintln(out, command.Printable("pool "+change.GetName()+" "+change.GetAction()))
		return
	}
	fmt.Fprintln(out, command.Printable("pool "+change.GetName()+" would be "+change.GetAction()))
	before, after := poolFacts(change.GetBefore()), poolFacts(change.GetAfter())
	only := func(sign string, facts, others []string) {
		for _, fact := range facts {
			if !slices.Contains(others, fact) {
				fmt.Fprintln(out, " ", sign, command.Printable(fact))
			}
		}
	}
	only("-", before, after)
	only("+", after, before)
}

// poolFacts writes a definition as lines that each stand alone, so that two can be compared as sets.
func poolFacts(p *musterv1.Pool) (facts []string) {
	add := func(name, value string) {
		if value != "" {
			facts = append(facts, name+": "+value)
		}
	}
	add("description", p.GetDescription())
	for _, backend := range p.GetBackends() {
		add("backend", backend)
	}
	add("selector", p.GetSelector())
	for _, t := range p.GetTolerations() {
		add("toleration", tolerationText(t))
	}
	for _, platform := range p.GetPlatforms() {
		add("platform", platform.GetName())
		add("platform "+platform.GetName()+" selector", platform.GetSelector())
		for _, t := range platform.GetTolerations() {
			add("platform "+platform.GetName()+" toleration", tolerationText(t))
		}
	}
	return facts
}
