package servers

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// Provide runs one of the provide-*.sh scripts, and returns the folder of programs that it prints.
func Provide(t testing.TB, script string, args ...string) string {
	t.Helper()
	folder, err := provide(script, args...)
	must(t, err)
	return folder
}

// Background runs a command, with its children, until the test ends. output returns what it has printed.
func Background(t testing.TB, cmd *exec.Cmd) (output func() string) {
	t.Helper()
	d := &daemon{command: func() *exec.Cmd { return cmd }, logPath: filepath.Join(t.TempDir(), "log"), crash: syscall.SIGKILL}
	must(t, d.start())
	t.Cleanup(func() { must(t, d.end(d.crash)) })
	return func() string {
		log, err := os.ReadFile(d.logPath)
		must(t, err)
		return string(log)
	}
}

// PgBouncerTracksStatements says whether the installed PgBouncer has max_prepared_statements.
func PgBouncerTracksStatements(t testing.TB) bool {
	t.Helper()
	text, err := run(exec.Command(pgbouncer(t), "--version"))
	must(t, err)
	var major, minor int
	_, err = fmt.Sscanf(text, "PgBouncer %d.%d", &major, &minor)
	must(t, err)
	return major > 1 || minor >= 21
}

func pgbouncer(t testing.TB) string {
	t.Helper()
	return filepath.Join(Provide(t, "provide-tool.sh", "pgbouncer"), "pgbouncer")
}

// NewPgBouncer starts a pooler, until the test ends, for the logins in the URLs, which must all be of
// one database. settings are lines of pgbouncer.ini. It returns the same URLs through the pooler.
func NewPgBouncer(t testing.TB, settings []string, direct ...string) (pooled []string) {
	t.Helper()
	// Not t.TempDir, which other users cannot enter.
	dir, err := os.MkdirTemp("", "muster-pgbouncer-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	port, err := freePort()
	must(t, err)

	var users, database string
	for _, text := range direct {
		address, err := url.Parse(text)
		must(t, err)
		password, _ := address.User.Password()
		users += fmt.Sprintf("%q %q\n", address.User.Username(), password)
		database = fmt.Sprintf("%s = host=%s port=%s", address.Path[1:], address.Hostname(), address.Port())
		address.Host, address.RawQuery = loopback(port), "sslmode=disable"
		pooled = append(pooled, address.String())
	}
	usersFile, configFile := filepath.Join(dir, "users"), filepath.Join(dir, "pgbouncer.ini")
	config := append([]string{
		"[databases]", database, "[pgbouncer]", "listen_addr = 127.0.0.1", fmt.Sprint("listen_port = ", port),
		"unix_socket_dir =", "auth_type = scram-sha-256", "auth_file = " + usersFile,
	}, settings...)
	must(t, os.WriteFile(usersFile, []byte(users), 0o600))
	must(t, os.WriteFile(configFile, []byte(strings.Join(config, "\n")+"\n"), 0o600))

	cmd := exec.Command(pgbouncer(t), configFile)
	account, err := shedRoot(cmd.Path, dir, usersFile, configFile)
	must(t, err)
	cmd.Dir, cmd.SysProcAttr = "/", &account
	d := &daemon{command: func() *exec.Cmd { return cmd }, logPath: filepath.Join(dir, "log"), crash: syscall.SIGKILL}
	must(t, d.start())
	t.Cleanup(func() { must(t, d.end(d.crash)) })
	must(t, d.await(postgresServes(pooled[0])))
	return pooled
}
