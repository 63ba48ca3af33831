package localpg

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	binVariable = "MUSTER_POSTGRES_BIN"
	oldestMajor = 15

	installAdvice = "Install it with `sudo apt-get install postgresql`, `brew install postgresql@18` or " +
		"`conda install -c conda-forge postgresql`, or set " + binVariable + " to the folder that holds initdb and postgres"
)

// packagedFolders are where Debian, Red Hat, Homebrew and Postgres.app keep servers off the PATH.
var packagedFolders = []string{
	"/usr/lib/postgresql/*/bin",
	"/usr/pgsql-*/bin",
	"/opt/homebrew/opt/postgresql*/bin",
	"/usr/local/opt/postgresql*/bin",
	"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
	"/Applications/Postgres.app/Contents/Versions/*/bin",
}

var versionPattern = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// installation is a folder that holds initdb and postgres.
type installation struct {
	bin   string
	major int
}

func (i installation) program(name string) string { return filepath.Join(i.bin, name) }

func (i installation) String() string { return fmt.Sprintf("version %d in %s", i.major, i.bin) }

// findInstallation picks the major version that made data, or the newest if major is 0.
func findInstallation(ctx context.Context, major int, data string) (installation, error) {
	if bin := os.Getenv(binVariable); bin != "" {
		named, err := inspect(ctx, bin)
		if err != nil {
			return installation{}, fmt.Errorf("%s=%s is not a PostgreSQL installation: %w", binVariable, bin, err)
		}
		return pick([]installation{named}, major, data)
	}
	var found []installation
	for _, bin := range searchFolders() {
		if i, err := inspect(ctx, bin); err == nil && !slices.Contains(found, i) {
			found = append(found, i)
		}
	}
	if err := ctx.Err(); err != nil {
		return installation{}, err
	}
	return pick(found, major, data)
}

func pick(found []installation, major int, data string) (installation, error) {
	slices.SortStableFunc(found, func(a, b installation) int { return cmp.Compare(b.major, a.major) })
	var others []string
	for _, i := range found {
		if i.major == major || major == 0 && i.major >= oldestMajor {
			return i, nil
		}
		others = append(others, i.String())
	}
	seen := cmp.Or(strings.Join(others, ", "), "none")
	if major != 0 {
		return installation{}, fmt.Errorf("%s was made by PostgreSQL %d, and no other version can read it (found: %s). "+
			"Install version %[2]d and name its folder in %[4]s, or choose another data folder. Nothing was changed",
			data, major, seen, binVariable)
	}
	return installation{}, fmt.Errorf("a PostgreSQL server, version %d or later, is needed (found: %s). %s", oldestMajor, seen, installAdvice)
}

func searchFolders() []string {
	folders := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) })
	for _, pattern := range packagedFolders {
		matches, _ := filepath.Glob(pattern) // fails only on a malformed pattern
		folders = append(folders, matches...)
	}
	// This is where infra/scripts/provide-postgres.sh puts conda-forge's build, on macOS too.
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	return append(folders, filepath.Join(cache, "muster", "conda", "postgresql", "bin"))
}

func inspect(ctx context.Context, bin string) (installation, error) {
	bin, err := filepath.Abs(bin)
	if err != nil {
		return installation{}, err
	}
	initdb, err := filepath.EvalSymlinks(filepath.Join(bin, "initdb"))
	if err != nil {
		return installation{}, err
	}
	i := installation{bin: filepath.Dir(initdb)}
	output, err := exec.CommandContext(ctx, i.program("postgres"), "--version").Output()
	if err != nil {
		return installation{}, err
	}
	match := versionPattern.FindSubmatch(output)
	if match == nil {
		return installation{}, fmt.Errorf("postgres --version printed %q", output)
	}
	i.major, err = strconv.Atoi(string(match[1]))
	return i, err
}
