package localpg

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const parentVariable = "LOCALPG_TEST_PARENT_OF"

var quiet = slog.New(slog.DiscardHandler)

// TestMain doubles as a parent process for tests to kill.
func TestMain(m *testing.M) {
	dir := os.Getenv(parentVariable)
	if dir == "" {
		m.Run()
		return
	}
	s, err := Start(context.Background(), dir, quiet)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(s.URL())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func TestLifeOfAFolder(t *testing.T) {
	t.Parallel()
	// Too long for a socket, awkward for a shell, and below a folder that only we may enter.
	private := t.TempDir()
	must(t, os.Chmod(private, 0o700))
	dir := filepath.Join(private, strings.Repeat("long ", 30)+"pg")
	s := start(t, dir)
	query(t, s.URL(), "CREATE TABLE kept AS SELECT 'still here' AS note")
	expectKept := func(t *testing.T, s *Server) {
		t.Helper()
		if got := query(t, s.URL(), "SELECT note FROM kept"); got != "still here" {
			t.Errorf("read back %q", got)
		}
	}

	t.Run("settings", func(t *testing.T) {
		got := query(t, s.URL(), `SELECT concat_ws(' ', datname, pg_encoding_to_char(encoding), datcollate,
			current_setting('fsync'), current_setting('listen_addresses')) FROM pg_database WHERE datname = current_database()`)
		if want := "muster UTF8 C on 127.0.0.1"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		for path, want := range map[string]os.FileMode{private: 0o700, filepath.Join(dir, passwordFile): 0o600} {
			info, err := os.Stat(path)
			must(t, err)
			if info.Mode().Perm() != want {
				t.Errorf("%s has mode %v, want %v", path, info.Mode().Perm(), want)
			}
		}
	})

	t.Run("a wrong password is refused", func(t *testing.T) {
		u, err := url.Parse(s.URL())
		must(t, err)
		u.User = url.UserPassword(superuser, "guess")
		expectError(t, ping(t.Context(), u.String()), "password authentication failed")
	})

	t.Run("a second user is refused", func(t *testing.T) {
		_, err := Start(t.Context(), dir, quiet)
		expectError(t, err, "in use by another Muster")
	})

	t.Run("a killed server returns at the same address", func(t *testing.T) {
		address, pid := s.URL(), postmasterPID(dir)
		must(t, syscall.Kill(pid, syscall.SIGKILL))
		eventually(t, "a new server", func() bool { return postmasterPID(dir) != pid && ping(t.Context(), address) == nil })
		expectKept(t, s)
	})

	must(t, s.Stop())

	t.Run("another major version is refused", func(t *testing.T) {
		file := filepath.Join(dir, dataFolder, "PG_VERSION")
		version, err := os.ReadFile(file)
		must(t, err)
		must(t, os.WriteFile(file, []byte("99\n"), 0o600))
		_, err = Start(t.Context(), dir, quiet)
		expectError(t, err, "made by PostgreSQL 99")
		must(t, os.WriteFile(file, version, 0o600))
	})

	t.Run("a restart survives a reused process id and a lost password", func(t *testing.T) {
		bystander := exec.CommandContext(t.Context(), "sleep", "600")
		bystander.SysProcAttr = new(s.cluster.runAs.attr)
		must(t, bystander.Start())
		t.Cleanup(func() { _ = bystander.Wait() })
		stale := fmt.Sprintf("%d\n%s\n1\n%d\n\n127.0.0.1\n", bystander.Process.Pid, dir, s.port)
		must(t, os.WriteFile(filepath.Join(dir, dataFolder, "postmaster.pid"), []byte(stale), 0o600))
		must(t, os.Remove(filepath.Join(dir, passwordFile)))
		expectKept(t, start(t, dir))
	})
}

func TestKilledParentLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	killAndAwaitChildren := func(parent *exec.Cmd) {
		t.Helper()
		must(t, parent.Process.Kill())
		_ = parent.Wait()
		idle, err := (&cluster{dir: dir}).awaitIdle(t.Context())
		must(t, err)
		must(t, idle.Close())
	}

	parent, _ := startParent(t, dir)
	eventually(t, "initdb to begin", func() bool {
		_, err := os.Stat(filepath.Join(dir, stagingFolder, "PG_VERSION"))
		return err == nil
	})
	killAndAwaitChildren(parent)

	parent, output := startParent(t, dir)
	var address string
	_, err := fmt.Fscanln(output, &address)
	must(t, err)
	query(t, address, "CREATE TABLE kept AS SELECT 'still here' AS note")
	client, err := pgconn.Connect(t.Context(), address) // must not hold the shutdown up
	must(t, err)
	defer client.Close(t.Context())
	killAndAwaitChildren(parent)
	if ping(t.Context(), address) == nil {
		t.Fatal("PostgreSQL outlived its parent")
	}

	if got := query(t, start(t, dir).URL(), "SELECT note FROM kept"); got != "still here" {
		t.Errorf("read back %q", got)
	}
}

func TestForeignDataIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, dataFolder, "thesis.txt")
	must(t, os.Mkdir(filepath.Dir(file), 0o700))
	must(t, os.WriteFile(file, nil, 0o600))
	_, err := Start(t.Context(), dir, quiet)
	expectError(t, err, "left untouched")
	_, err = os.Stat(file)
	must(t, err)
}

func TestNamedInstallationMustExist(t *testing.T) {
	t.Setenv(binVariable, t.TempDir())
	_, err := Start(t.Context(), t.TempDir(), quiet)
	expectError(t, err, "is not a PostgreSQL installation")
}

func TestPick(t *testing.T) {
	v13, v15, v18 := installation{"/13", 13}, installation{"/15", 15}, installation{"/18", 18}
	for _, c := range []struct {
		found   []installation
		major   int
		want    installation
		refusal string
	}{
		{found: []installation{v15, v18}, want: v18},
		{found: []installation{v18, v15}, major: 15, want: v15},
		{found: []installation{v18}, major: 15, refusal: "found: version 18 in /18"},
		{found: []installation{v13}, refusal: "version 15 or later"},
		{refusal: "apt-get install postgresql"},
	} {
		got, err := pick(c.found, c.major, "data")
		if c.refusal != "" {
			expectError(t, err, c.refusal)
		} else if got != c.want {
			t.Errorf("pick(%v, %d) = %v, %v; want %v", c.found, c.major, got, err, c.want)
		}
	}
}

func start(t *testing.T, dir string) *Server {
	t.Helper()
	s, err := Start(t.Context(), dir, quiet)
	must(t, err)
	t.Cleanup(func() { must(t, s.Stop()) })
	return s
}

func startParent(t *testing.T, dir string) (*exec.Cmd, io.Reader) {
	t.Helper()
	parent := exec.CommandContext(t.Context(), os.Args[0])
	parent.Env = append(os.Environ(), parentVariable+"="+dir)
	parent.Stderr = os.Stderr
	_, err := parent.StdinPipe()
	must(t, err)
	output, err := parent.StdoutPipe()
	must(t, err)
	must(t, parent.Start())
	return parent, output
}

// postmasterPID is an id that no process has while there is no server.
func postmasterPID(dir string) int {
	text, _ := os.ReadFile(filepath.Join(dir, dataFolder, "postmaster.pid"))
	line, _, _ := strings.Cut(string(text), "\n")
	if pid, err := strconv.Atoi(line); err == nil && pid > 0 {
		return pid
	}
	return 1 << 30
}

func query(t *testing.T, address, sql string) string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), address)
	must(t, err)
	defer conn.Close(t.Context())
	var value string
	if err := conn.QueryRow(t.Context(), sql).Scan(&value); !errors.Is(err, pgx.ErrNoRows) {
		must(t, err)
	}
	return value
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one that says %q", err, text)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
