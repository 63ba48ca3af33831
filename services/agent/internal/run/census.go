package run

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"example.com/muster/services/agent/internal/describe"
)

// A census counts a cluster's pods by what the agent would make of them.
type census struct {
	pods, covered, tasks, unlabelled int
	// These two count the pods that ask for a GPU and are no tasks.
	elsewhere, unselected int
}

func (c *census) add(picker describe.Picker, pod *corev1.Pod) {
	if c.pods++; picker.Covers(pod.Namespace) {
		c.covered++
	}
	switch {
	case picker.Picks(pod):
		if c.tasks++; picker.TeamLabel != "" && pod.Labels[picker.TeamLabel] == "" {
			c.unlabelled++
		}
	case !describe.AsksForGPU(pod):
	case picker.Covers(pod.Namespace):
		c.unselected++
	default:
		c.elsewhere++
	}
}

// remarks says why there are no tasks, and what else may come as a surprise.
func (c *census) remarks(picker describe.Picker) (remarks []string) {
	say := func(holds bool, format string, args ...any) {
		if holds {
			remarks = append(remarks, fmt.Sprintf(format, args...))
		}
	}
	switch {
	case c.tasks > 0:
	case c.covered == 0 && len(picker.Namespaces) > 0:
		say(true, "There are no pods in --task-namespaces (%s).", strings.Join(picker.Namespaces, ", "))
	default:
		say(picker.GPUPods, "No pod asks for a GPU. To follow other pods, name them with --task-selector.")
		say(len(picker.Selectors) > 0, "No pod matches --task-selector.")
	}
	say(c.unselected > 0, "Pods that ask for a GPU but do not match --task-selector: %d. --task-gpu-pods makes them tasks too.", c.unselected)
	say(c.elsewhere > 0, "Pods that ask for a GPU outside --task-namespaces: %d.", c.elsewhere)
	say(c.unlabelled > 0, "Tasks without the label %s, whose team is therefore their namespace: %d.", picker.TeamLabel, c.unlabelled)
	return remarks
}

// tasks never fails for want of tasks, as a new cluster has none.
func (c *checklist) tasks(ctx context.Context, s *setup) {
	var count census
	if err := s.cluster.EachPod(ctx, func(pod *corev1.Pod) { count.add(s.picker, pod) }); err != nil {
		c.note("list the pods", err, "Check the network to the API server.")
		return
	}
	if count.tasks == 0 {
		fmt.Fprintf(c.out, "WARN  no tasks to report; pods in the cluster: %d\n", count.pods)
	} else {
		fmt.Fprintf(c.out, "ok    tasks to report: %d; pods in the cluster: %d\n", count.tasks, count.pods)
	}
	for _, remark := range count.remarks(s.picker) {
		fmt.Fprintf(c.out, "      %s\n", remark)
	}
}
