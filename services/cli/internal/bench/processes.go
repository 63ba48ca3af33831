package bench

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"example.com/muster/services/internal/base/retry"
)

// A processUse is what a process and its children used during the timed part.
type processUse struct {
	Name       string  `json:"name"`
	CPUSeconds float64 `json:"cpu_seconds"`
	// PeakBytes is the most resident memory of any one of them, sampled every second.
	PeakBytes int `json:"peak_bytes"`
}

// watchProcesses measures until finish is called.
func watchProcesses(ctx context.Context, pids map[string]int) (finish func() []processUse, err error) {
	if len(pids) == 0 {
		return func() []processUse { return nil }, nil
	}
	first, err := measure(pids)
	if err != nil {
		return nil, fmt.Errorf("--watch: %w", err)
	}
	ctx, stop := context.WithCancel(ctx)
	done := make(chan []processUse, 1)
	go func() {
		used := slices.Clone(first)
		for running := true; running; {
			running = retry.Sleep(ctx, time.Second) == nil
			// A process that has ended keeps its last figures.
			now, _ := measure(pids)
			for i, u := range now {
				used[i].CPUSeconds = u.CPUSeconds - first[i].CPUSeconds
				used[i].PeakBytes = max(used[i].PeakBytes, u.PeakBytes)
			}
		}
		done <- used
	}()
	return func() []processUse {
		stop()
		return <-done
	}, nil
}

func measure(pids map[string]int) (used []processUse, err error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	stats := map[int]procfs.ProcStat{}
	children := map[int][]int{}
	for _, p := range all {
		if stat, err := p.Stat(); err == nil {
			stats[p.PID] = stat
			children[stat.PPID] = append(children[stat.PPID], p.PID)
		}
	}
	const ticksPerSecond = 100
	for _, name := range slices.Sorted(maps.Keys(pids)) {
		if _, running := stats[pids[name]]; !running {
			return nil, fmt.Errorf("there is no process %d", pids[name])
		}
		u := processUse{Name: name}
		family := []int{pids[name]}
		for i := 0; i < len(family); i++ {
			family = append(family, children[family[i]]...)
			s := stats[family[i]]
			u.CPUSeconds += s.CPUTime() + float64(s.CUTime+s.CSTime)/ticksPerSecond
			u.PeakBytes = max(u.PeakBytes, s.ResidentMemory())
		}
		used = append(used, u)
	}
	return used, nil
}
