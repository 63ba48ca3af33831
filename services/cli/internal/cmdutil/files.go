package cmdutil

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"example.com/muster/services/cli/internal/clierr"
	"example.com/muster/services/cli/internal/manifest"
	"example.com/muster/services/internal/base/command"
)

// Files is the value of -f.
type Files []string

// Bind declares the flag.
func (f *Files) Bind(cmd *cobra.Command) {
	const usage = "a file, a folder of .yaml and .yml files, or - for standard input; may be repeated"
	cmd.Flags().StringArrayVarP((*[]string)(f), "filename", "f", nil, usage)
}

// Require is a PreRunE that fails if the flag was not given.
func (f *Files) Require(*cobra.Command, []string) error {
	if len(*f) == 0 {
		return clierr.Usage("name a file or a folder with -f, or standard input with -f -")
	}
	return nil
}

// Read reads and checks every document.
func (f *Files) Read(cmd *cobra.Command) (*manifest.Set, error) {
	var set manifest.Set
	for _, path := range *f {
		if err := readManifests(&set, path, cmd.InOrStdin()); err != nil {
			return nil, clierr.Usage("%s", command.Printable(err.Error()))
		}
	}
	if len(set.Objects) == 0 {
		return nil, clierr.Usage("there are no documents in %s, so nothing was changed", strings.Join(*f, ", "))
	}
	return &set, nil
}

func readManifests(set *manifest.Set, path string, stdin io.Reader) error {
	if path == "-" {
		return set.Read("standard input", stdin)
	}
	// Folders within are read too: with --prune, a file that is passed over would lose its pools.
	return filepath.WalkDir(asFolder(path), func(name string, entry os.DirEntry, err error) error {
		if err != nil {
			return err
		}
		wasNamed := filepath.Clean(name) == filepath.Clean(path)
		isHidden := strings.HasPrefix(entry.Name(), ".")
		isYAML := slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(name)))
		switch {
		case entry.IsDir() && isHidden && !wasNamed:
			return filepath.SkipDir
		case entry.IsDir(), !wasNamed && (isHidden || !isYAML):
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
