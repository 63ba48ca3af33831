package stack

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"example.com/muster/integration/internal/servers"
)

type addresses struct{ grpc, http string }

func newAddresses(t testing.TB) addresses {
	t.Helper()
	return addresses{servers.FreeAddr(t), servers.FreeAddr(t)}
}

// wiring is the value of every flag that ties a replica to its stack. Each binary gets those it has.
func (s *Stack) wiring(service Service, own addresses) map[string]string {
	values := map[string]string{
		"grpc-addr":        own.grpc,
		"http-addr":        own.http,
		"metrics-addr":     "",
		"osmo-http-addr":   "",
		"gateway-url":      "http://" + s.first[Gateway].grpc,
		"postgres-url":     s.RoleURL(service),
		"kafka-brokers":    strings.Join(s.config.KafkaBrokers, ","),
		"topic-prefix":     s.Prefix,
		"topic-partitions": strconv.Itoa(s.config.Partitions),
		"record-encoding":  string(s.config.Encoding),
	}
	for _, peer := range service.Entry().Calls {
		values[peer+"-addr"] = s.first[Service(peer)].grpc
	}
	values["scheduler-addr"] = s.first[Scheduler].grpc + "," + s.standby.grpc
	return values
}

var (
	flagInHelp = regexp.MustCompile(`(?m)^ +(?:-\w, )?--([a-z0-9-]+)`)
	helpTexts  sync.Map
)

// wire returns the flags among values that a command's help lists. It refuses to leave an address
// at its default, where some other installation may be listening.
func wire(t testing.TB, values map[string]string, program string, subcommand ...string) (args []string) {
	t.Helper()
	name := strings.Join(append([]string{program}, subcommand...), " ")
	help, _ := helpTexts.LoadOrStore(name, sync.OnceValues(command(program, append(subcommand, "--help")...).Output))
	text, err := help.(func() ([]byte, error))()
	if err != nil {
		t.Fatalf("%s --help: %v", name, err)
	}
	_, flags, _ := strings.Cut(string(text), "\nFlags:")
	for _, match := range flagInHelp.FindAllStringSubmatch(flags, -1) {
		if value, ok := values[match[1]]; ok {
			args = append(args, "--"+match[1]+"="+value)
		} else if strings.HasSuffix(match[1], "-addr") {
			t.Fatalf("%s has the flag --%s, which needs a line in the stack's wiring", name, match[1])
		}
	}
	return args
}

// Binary is the path of a program under test: in $MUSTER_TEST_BIN, or else the repository's bin/.
func Binary(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("MUSTER_TEST_BIN")
	if dir == "" {
		dir = filepath.Join(RepositoryRoot(t), "bin")
	}
	path, err := filepath.Abs(filepath.Join(dir, name))
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		t.Fatalf("%v; run `make build`, or name the binaries' folder in MUSTER_TEST_BIN", err)
	}
	return path
}

// RepositoryRoot is the folder that holds go.work.
func RepositoryRoot(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	must(t, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.work")); err == nil {
			return dir
		}
	}
	t.Fatal("found no go.work above the working directory")
	return ""
}
