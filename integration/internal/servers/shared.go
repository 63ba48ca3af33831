// Package servers gives tests real Apache Kafka and real PostgreSQL.
//
// The tests of one binary share a pair, each started when first asked for: the
// one named in the environment, else a container if a Docker engine answers,
// else a local process. NewKafka and NewPostgres start private local servers,
// which a test may kill and start again.
package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"unicode"

	"github.com/jackc/pgx/v5"
)

// shared is a server that starts on first use and lasts until Main ends.
type shared struct {
	variable             string
	inContainer, asLocal starter

	once    sync.Once
	address string
	stop    func() error
	err     error
}

// A starter returns a server's address and how to stop it. The latter may come with an error too.
type starter func() (address string, stop func() error, err error)

var (
	sharedKafka    = &shared{variable: "MUSTER_TEST_KAFKA_BROKERS", inContainer: startKafkaContainer, asLocal: startSharedKafka}
	sharedPostgres = &shared{variable: "MUSTER_TEST_POSTGRES_URL", inContainer: startPostgresContainer, asLocal: startSharedPostgres}

	inMain bool
)

// Main runs the tests, stops the shared servers and exits. Call it from TestMain.
func Main(m *testing.M) {
	inMain = true
	code := m.Run()
	for _, server := range []*shared{sharedKafka, sharedPostgres} {
		if server.stop == nil {
			continue
		}
		if err := server.stop(); err != nil {
			fmt.Fprintln(os.Stderr, "stop a shared server:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// KafkaBrokers lists the shared Kafka's HOST:PORT addresses. Tests keep apart by
// using their own names for topics and groups: see UniqueName.
func KafkaBrokers(t testing.TB) []string {
	t.Helper()
	return strings.FieldsFunc(sharedKafka.get(t), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// NewDatabase returns the superuser's URL of an empty database on the shared
// PostgreSQL, dropped when the test ends. Roles belong to the server, so tests share them.
func NewDatabase(t testing.TB) string {
	t.Helper()
	return newDatabase(t, sharedPostgres.get(t))
}

func newDatabase(t testing.TB, server string) string {
	t.Helper()
	name := UniqueName()
	address, err := url.Parse(server)
	if err != nil || address.Scheme == "" {
		t.Fatalf("%s is not a postgres:// URL", sharedPostgres.variable)
	}
	address.Path = name
	address.RawQuery = withoutParameter(address.Query(), "dbname")

	// Not t.Context, which has ended by the time of the cleanup.
	must(t, execute(context.Background(), server, "CREATE DATABASE "+name))
	t.Cleanup(func() {
		must(t, execute(context.Background(), server, "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)"))
	})
	return address.String()
}

// UniqueName is a name that no other test has, fit for a topic, a group or a database.
func UniqueName() string { return "test" + strings.ToLower(rand.Text()[:12]) }

// FreeAddr is a loopback HOST:PORT that nothing listens on, and that no other test is given.
func FreeAddr(t testing.TB) string {
	t.Helper()
	port, err := freePort()
	must(t, err)
	return loopback(port)
}

func (s *shared) get(t testing.TB) string {
	t.Helper()
	if !inMain {
		t.Fatal("call servers.Main from TestMain, so that shared servers get stopped")
	}
	s.once.Do(func() {
		s.address = os.Getenv(s.variable)
		if s.address != "" {
			return
		}
		start := s.asLocal
		if dockerAnswers() {
			start = s.inContainer
		}
		s.address, s.stop, s.err = start()
	})
	if s.err != nil {
		t.Fatalf("start a server, as %s names none: %v", s.variable, s.err)
	}
	return s.address
}

func withoutParameter(query url.Values, name string) string {
	query.Del(name)
	return query.Encode()
}

func execute(ctx context.Context, address, statement string) error {
	conn, err := pgx.Connect(ctx, address)
	if err == nil {
		_, err = conn.Exec(ctx, statement)
		_ = conn.Close(ctx) // the statement's outcome is already known
	}
	return err
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
