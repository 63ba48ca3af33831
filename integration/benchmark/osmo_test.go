package benchmark

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// OSMO gets fewer nodes and messages, since it takes so much longer over each.
const (
	osmoFleet      = "--nodes=1000 "
	osmoNodeQuery  = `--stored-query=SELECT backend, name, label_fields -> 'bench.muster/mark' FROM resources`
	osmoUsageQuery = `--stored-query=SELECT backend, name, usage_fields -> 'memory' FROM resources`
)

func (s site) measureOSMO(b *testing.B) {
	program := os.Getenv("OSMO")
	if program == "" {
		b.Skip("OSMO names no program that starts it")
	}
	for workers, suffix := range map[int]string{0: "", 1: withOneWorker, 3: withThree} {
		b.Run(fmt.Sprint(workers, " workers"), func(b *testing.B) {
			load := s.startOSMO(b, program, workers)
			for range *runs {
				if workers == 0 {
					figures.add(osmoAcks, load("--acks-only --messages=40000").Acked)
					continue
				}
				figures.add(osmoNodes+suffix, load("--kind=node --messages=2000", osmoNodeQuery).Stored)
				figures.add(osmoUsage+suffix, load("--kind=usage --messages=4000", osmoUsageQuery).Stored)
			}
		})
	}
}

// startOSMO runs a program that prints one line when OSMO is ready, and stops it when its input ends.
func (s site) startOSMO(b *testing.B, program string, workers int) func(flags string, more ...string) load {
	url := s.postgres.NewDatabase(b)
	cmd := exec.Command(program, url, fmt.Sprint(workers))
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	must(b, err)
	output, err := cmd.StdoutPipe()
	must(b, err)
	must(b, cmd.Start())
	b.Cleanup(func() {
		must(b, input.Close())
		must(b, cmd.Wait())
	})
	var ready struct{ Listener string }
	must(b, json.NewDecoder(output).Decode(&ready))
	pids := map[string]int{"osmo": cmd.Process.Pid, "postgres": s.postgres.PID()}
	return func(flags string, more ...string) load {
		return startLoad(b, benchArgs(ready.Listener, url, pids, append(strings.Fields(osmoFleet+flags), more...)...))()
	}
}
