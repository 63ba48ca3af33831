// Package benchmark measures Muster's binaries against its targets. docs/performance.md has the method.
package benchmark

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"example.com/muster/integration/internal/servers"
	"example.com/muster/integration/internal/stack"
)

var runs = flag.Int("runs", 3, "how many runs each median is of")

// samples is the fewest timings that a percentile with a target rests on.
const samples = 1000

func TestMain(m *testing.M) {
	// The brokers of tests are set up to start quickly, rather than to run quickly.
	for name, value := range map[string]string{"KAFKA_HEAP_OPTS": "-Xms1g -Xmx1g", "KAFKA_JVM_PERFORMANCE_OPTS": "-XX:+UseG1GC -XX:MaxGCPauseMillis=20"} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	code := m.Run()
	figures.print(os.Stdout)
	os.Exit(code)
}

// A site is a broker and a database of the benchmark's own. Both sync as they do by default.
type site struct {
	kafka    *servers.Kafka
	postgres *servers.Postgres
}

func newSite(b *testing.B) site {
	return site{servers.NewKafka(b, 1, nil), servers.NewPostgres(b, map[string]string{"shared_buffers": "2GB", "max_wal_size": "8GB"})}
}

// An installation is Muster on a site.
type installation struct {
	*stack.Stack
	site
	postgresURL string
}

func (s site) install(b *testing.B, encoding stack.Encoding, services ...stack.Service) installation {
	b.Helper()
	url := s.postgres.NewDatabase(b)
	flags := map[stack.Service][]string{}
	for _, service := range stack.Every {
		flags[service] = []string{"--profiles"}
	}
	in := installation{stack.New(b, stack.Config{KafkaBrokers: s.kafka.Brokers(), PostgresURL: url, Encoding: encoding, Partitions: 12, Flags: flags}), s, url}
	b.Cleanup(func() { must(b, in.DeleteTopics()) })
	in.Run(b, services...)
	return in
}

// A load is what `muster bench` measured.
type load struct {
	Messages  float64
	Acked     float64 `json:"acked_per_second"`
	Stored    float64 `json:"stored_per_second"`
	AckP99    float64 `json:"ack_p99_ms"`
	Processes []struct {
		Name      string
		CPU       float64 `json:"cpu_seconds"`
		PeakBytes int     `json:"peak_bytes"`
	}
}

func (l load) String() string {
	text := fmt.Sprintf("acked %.0f/s (p99 %.0f ms), stored %.0f/s; µs of CPU a message:", l.Acked, l.AckP99, l.Stored)
	for _, p := range l.Processes {
		text += fmt.Sprintf(" %s %.1f (%d MiB)", p.Name, 1e6*p.CPU/l.Messages, p.PeakBytes>>20)
	}
	return text
}

// cpuEach is the seconds of CPU that a message cost all the processes but the load's own.
func (l load) cpuEach() (seconds float64) {
	for _, p := range l.Processes {
		if p.Name != "bench" {
			seconds += p.CPU / l.Messages
		}
	}
	return seconds
}

func benchArgs(gateway, postgresURL string, pids map[string]int, args ...string) []string {
	args = append([]string{"bench", "--output=json", "--patience=5m", "--gateway=" + gateway, "--postgres-url=" + postgresURL}, args...)
	for name, pid := range pids {
		args = append(args, fmt.Sprintf("--watch=%s=%d", name, pid))
	}
	return args
}

func (in installation) args(args ...string) []string {
	pids := map[string]int{"kafka": in.kafka.PID(0), "postgres": in.postgres.PID()}
	for _, service := range stack.All {
		for _, p := range in.Replicas(service) {
			pids[string(service)] = p.PID()
		}
	}
	return benchArgs(in.GatewayAddr, in.postgresURL, pids, args...)
}

func (in installation) load(b *testing.B, flags string, more ...string) load {
	b.Helper()
	return startLoad(b, in.args(append(strings.Fields(flags), more...)...))()
}

// startLoad runs `muster bench`, and returns the function that waits for its result.
func startLoad(b *testing.B, args []string) (wait func() load) {
	b.Helper()
	var out, stderr strings.Builder
	cmd := stack.Command(b, "muster", args...)
	cmd.Stdout, cmd.Stderr = &out, &stderr
	must(b, cmd.Start())
	return func() (l load) {
		b.Helper()
		if err := cmd.Wait(); err != nil {
			b.Fatalf("muster bench: %v\n%s", err, &stderr)
		}
		must(b, json.Unmarshal([]byte(out.String()), &l))
		b.Log(l)
		return l
	}
}

func must(b testing.TB, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
