package replay

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/muster/services/internal/client/sender"
	"example.com/muster/services/internal/model/resources"
)

const (
	maxGPUs      = 1024
	maxAmount    = 1_000_000_000_000
	maxTraceTime = 100 * 365 * 24 * time.Hour
	// never stands for a time that the trace leaves empty.
	never time.Duration = -1
)

var (
	nodeColumns = []string{"sn", "cpu_milli", "memory_mib", "gpu", "model"}
	podColumns  = []string{
		"name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli", "gpu_spec",
		"pod_phase", "creation_time", "deletion_time", "scheduled_time",
	}
	podPhases = []string{"pending", "running", "succeeded", "failed"}
)

// A machine is a row of a node list.
type machine struct {
	at                        origin
	name, model               string
	cpuMilli, memoryMiB, gpus int64
}

// A pod is a row of a pod list.
type pod struct {
	at                          origin
	name, id, phase             string
	cpuMilli, memoryMiB         int64
	gpus, gpuMilli              int64    // how many devices, and how much of each
	models                      []string // empty for any
	created, scheduled, deleted time.Duration
}

func (in *input) addMachine(r *row) error {
	m := &machine{
		at:        r.at,
		name:      r.name("sn"),
		cpuMilli:  r.number("cpu_milli", maxAmount),
		memoryMiB: r.number("memory_mib", maxAmount),
		gpus:      r.number("gpu", maxGPUs),
		model:     r.text("model"),
	}
	if r.err != nil {
		return r.err
	}
	if err := in.claim("node "+m.name, r.at); err != nil {
		return err
	}
	in.machines = append(in.machines, m)
	return nil
}

func (in *input) addPod(r *row) error {
	p := &pod{
		at:        r.at,
		name:      r.name("name"),
		cpuMilli:  r.number("cpu_milli", maxAmount),
		memoryMiB: r.number("memory_mib", maxAmount),
		gpus:      r.number("num_gpu", maxGPUs),
		gpuMilli:  r.number("gpu_milli", resources.WholeGPU),
		models:    strings.FieldsFunc(r.text("gpu_spec"), func(c rune) bool { return c == '|' || c == ' ' }),
		phase:     strings.ToLower(r.text("pod_phase")),
		created:   r.seconds("creation_time"),
		scheduled: r.seconds("scheduled_time"),
		deleted:   r.seconds("deletion_time"),
	}
	switch {
	case !slices.Contains(podPhases, p.phase):
		r.fail("pod_phase", "it must be Pending, Running, Succeeded or Failed")
	case p.gpus > 0 && p.gpuMilli == 0:
		r.fail("gpu_milli", "a pod with GPUs needs from 1 to 1000 thousandths of each")
	case p.created == never:
		r.fail("creation_time", "every pod needs one")
	case p.scheduled != never && p.scheduled < p.created:
		r.fail("scheduled_time", "that is before the pod's creation")
	case p.deleted != never && p.deleted < max(p.created, p.scheduled):
		r.fail("deletion_time", "that is before the pod was created or scheduled")
	case p.deleted == never && (p.phase == "succeeded" || p.phase == "failed"):
		r.fail("deletion_time", "a pod that has ended needs one")
	}
	if r.err != nil {
		return r.err
	}
	if err := in.claim("pod "+p.name+" of "+r.at.file, r.at); err != nil {
		return err
	}
	in.pods = append(in.pods, p)
	return nil
}

// identify gives the pods of one list ids that depend on what the list says, not on how it was
// saved. So a second replay adds no attempts, while another list with the same pod names does.
func identify(pods []*pod) (listID string) {
	rows := make([]string, len(pods))
	for i, p := range pods {
		rows[i] = fmt.Sprintln(p.name, p.phase, p.cpuMilli, p.memoryMiB, p.gpus, p.gpuMilli, p.models, p.created,
			p.scheduled, p.deleted)
	}
	slices.Sort(rows)
	listID = sender.DeriveUUID(rows...)
	for _, p := range pods {
		p.id = sender.DeriveUUID(listID, p.name)
	}
	return listID
}

func (r *row) seconds(column string) time.Duration {
	if r.text(column) == "" {
		return never
	}
	return time.Duration(r.number(column, int64(maxTraceTime/time.Second))) * time.Second
}
