package benchmark

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/muster/integration/internal/stack"
)

func BenchmarkScale(b *testing.B) {
	s := newSite(b)
	const small, large = "--backends=200 --nodes=10000 ", "--backends=200 --nodes=100000 "
	b.Run("small", func(b *testing.B) {
		in := s.install(b, stack.Protobuf, stack.All...)
		for range *runs {
			figures.add(smallFleet, in.load(b, small+"--messages=200000", nodesPublished).Stored)
			in.awaitQuiet(b)
		}
	})
	b.Run("large", func(b *testing.B) {
		in := s.install(b, stack.Protobuf, stack.Gateway)
		for _, backlog := range []string{"--kind=node --messages=1000000", "--kind=usage --messages=3000000", "--kind=task --messages=1000000"} {
			in.load(b, large+"--acks-only "+backlog)
		}
		began := time.Now()
		in.Run(b, append(slices.Clone(stack.Consumers), stack.API)...)
		in.awaitQuiet(b)
		figures.add("catching up on five million records, in s", time.Since(began).Seconds())
		if attempts := in.Count(b, "SELECT count(*) FROM taskfailure.v1_tasks"); attempts != 1_000_000 {
			b.Fatalf("%d attempts are kept", attempts)
		}
		// Autovacuum would have done this for tables that had grown at any real rate.
		_, err := in.DB.Exec(b.Context(), "VACUUM ANALYZE")
		must(b, err)
		for range *runs {
			figures.add(largeFleet, in.load(b, large+"--messages=200000", nodesPublished).Stored)
			in.awaitQuiet(b)
		}
		in.measurePages(b)
		largest := 0.0
		for _, p := range in.Replicas(stack.All...) {
			figures.add("peak memory of "+strings.Fields(p.Name)[0]+", in MiB", peakMiB(b, p))
			largest = max(largest, peakMiB(b, p))
		}
		figures.add(memory, largest)
	})
}

func (in installation) measurePages(b *testing.B) {
	pages := []string{"/v1/nodes?backend=B", "/v1/tasks?backend=B", "/v1/tasks?backend=B&newest_first=true"}
	figures.add(pageP95, slowestP95("GET ", pages, func(page string, i int) {
		in.get(b, strings.Replace(page, "B", fmt.Sprintf("bench-%03d", i%200), 1))
	}))
	// These read the whole fleet, so the target for pages is not theirs.
	for _, whole := range []string{"/v1/backends", "/v1/nodes?search=99999"} {
		began := time.Now()
		in.get(b, whole)
		figures.add("GET "+whole+", in ms", milliseconds(began))
	}
}

func peakMiB(b *testing.B, p *stack.Process) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	must(b, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	must(b, err)
	return kib / 1024
}
