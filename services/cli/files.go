package cli

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"example.com/muster/services/cli/internal/manifest"
	"example.com/muster/services/internal/base/command"
)

// files is the value of -f.
type files []string

func (f *files) bind(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP((*[]string)(f), "filename", "f", nil, "a file, a folder of .yaml and .yml files, or - for standard input; may be repeated")
}

func (f files) read(cmd *cobra.Command) (*manifest.Set, error) {
	if len(f) == 0 {
		return nil, usageError("name a file or a folder with -f, or standard input with -f -")
	}
	var set manifest.Set
	for _, path := range f {
		if err := readManifests(&set, path, cmd.InOrStdin()); err != nil {
			return nil, usageError("%s", command.Printable(err.Error()))
		}
	}
	if len(set.Objects) == 0 {
		return nil, usageError("there are no documents in %s, so nothing was changed", strings.Join(f, ", "))
	}
	return &set, nil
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
