package integration

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"example.com/muster/integration/internal/kube"
	"example.com/muster/integration/internal/servers"
	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
)

const wasStopped = "FAILED_CANCELED stopped"

// recorded says, for each recording of a real kubelet, how its pods stand at some of its seconds and
// at its end. Pods are in the order in which they appear.
var recorded = map[string]struct {
	at       map[float64][]string
	end      []string
	says     string
	incident bool
}{
	"succeeds":                    {end: []string{"COMPLETED"}},
	"sidecar-crash-loop":          {at: map[float64][]string{100: {"RUNNING Restarting, restarts: 1"}}, end: []string{"COMPLETED, restarts: 3"}},
	"exits-1":                     {end: []string{"FAILED task"}, says: "exited with code 1"},
	"init-fails":                  {end: []string{"FAILED task"}, says: "exited with code 7"},
	"oom-kill":                    {end: []string{"FAILED_EVICTED out_of_memory"}},
	"ephemeral-storage-limit":     {end: []string{"FAILED_EVICTED evicted"}},
	"preemption":                  {at: map[float64][]string{60: {"RUNNING Terminating", "SCHEDULING Unschedulable"}}, end: []string{"FAILED_PREEMPTED preempted", "COMPLETED"}},
	"onfailure-crash-once":        {at: map[float64][]string{90: {"RUNNING Restarting"}}, end: []string{"COMPLETED, restarts: 1"}},
	"image-missing-then-imported": {at: map[float64][]string{60: {"INITIALIZING ImagePullBackOff"}}, end: []string{"COMPLETED"}},
	"onfailure-backoff-limit":     {at: map[float64][]string{120: {"RUNNING Restarting, restarts: 1"}}, end: []string{"FAILED task, restarts: 2"}, says: "exited with code 1"},
	"deployment-rolled-exit-143":  {at: map[float64][]string{115: {"RUNNING, restarts: 1"}}, end: []string{wasStopped + ", restarts: 1", wasStopped}},
	"job-deleted-exit-0":          {end: []string{wasStopped}},
	"job-deleted-sigkill":         {end: []string{wasStopped}},
	"deleted-pending-unscheduled": {end: []string{wasStopped}},
	"job-suspended":               {end: []string{wasStopped, "COMPLETED"}},
	"pod-active-deadline":         {end: []string{"FAILED_EXEC_TIMEOUT task"}, says: "deadline"},
	"job-active-deadline":         {end: []string{"FAILED_EXEC_TIMEOUT task"}, says: "deadline"},
	"eviction-api":                {end: []string{"FAILED_EVICTED evicted"}},
	"admission-refused":           {end: []string{"FAILED_BACKEND_ERROR backend"}, says: "OutOfnvidia.com/gpu", incident: true},
	"invalid-image-name":          {end: []string{"INITIALIZING InvalidImageName"}, says: "InvalidImageName"},
	"missing-secret-volume":       {end: []string{"INITIALIZING ContainerCreating"}, says: "ContainerCreating"},
	"kubelet-restart":             {at: map[float64][]string{100: {"RUNNING", "RUNNING"}}, end: []string{wasStopped, wasStopped}},
	"hard-reset":                  {at: map[float64][]string{80: {"RUNNING", "RUNNING"}}, end: []string{"FAILED_BACKEND_ERROR node_lost", "RUNNING, restarts: 1"}, incident: true},
	"executor-jobs":               {end: []string{"COMPLETED", "FAILED task"}},
}

// TestRecordingsOfARealKubelet plays each to the agent, as its API server.
func TestRecordingsOfARealKubelet(t *testing.T) {
	folder := os.Getenv("MUSTER_TEST_RECORDINGS")
	files, err := filepath.Glob(filepath.Join(folder, "*.jsonl"))
	must(t, err)
	if len(files) == 0 {
		t.Skip("the recordings are not part of the repository; name their folder in MUSTER_TEST_RECORDINGS")
	}
	takeTurn(t)
	player := kube.NewPlayer(t)
	s := &site{t: t, stack: stack.Start(t, stack.Config{}), name: servers.UniqueName(), kubeconfig: player.Kubeconfig}
	s.startAgent("--leader-elect=false", "--task-selector=!none")
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".jsonl")
		t.Run(name, func(t *testing.T) {
			site := *s
			site.t = t
			playRecording(&site, player, name, kube.ReadRecording(t, file, name))
		})
	}
	expect(t, "flagged nodes", flagsOf(t, s.stack, s.name), 0)
}

func playRecording(s *site, player *kube.Player, name string, events []kube.Event) {
	want, known := recorded[name]
	if !known {
		s.t.Fatal("nothing says what is right for this recording")
	}
	var uids []string
	for _, event := range events {
		var pod corev1.Pod
		if json.Unmarshal(event.Object, &pod) != nil || pod.Kind != "Pod" || slices.Contains(uids, string(pod.UID)) {
			continue
		}
		// The recordings have no Jobs, and only the Job knows of its deadline.
		uids = append(uids, string(pod.UID))
		if name == "job-active-deadline" {
			player.SetJob(pod.OwnerReferences[0].Name, string(pod.OwnerReferences[0].UID), `{"conditions": [{"type": "FailureTarget", "status": "True", "reason": "DeadlineExceeded"}]}`)
		}
	}
	playUntil := func(second float64, states []string) (first *musterv1.Task) {
		for ; len(events) > 0 && events[0].Seconds <= second; events = events[1:] {
			player.Play(s.t, events[0])
		}
		for i, state := range slices.Backward(states) {
			first = s.awaitTask(uids[i], state)
		}
		return first
	}
	// The node is known to be healthy before anything happens to it.
	playUntil(0.5, nil)
	s.awaitRoute("/nodes/"+name+"/history", "added")
	for second, states := range want.at {
		playUntil(second, states)
	}
	first := playUntil(math.Inf(1), want.end)
	expectText(s.t, first.GetMessage(), want.says)

	expectIncident := func() error {
		incidents, task := incidentsOn(s.t, s.stack, s.name, name), s.task(uids[0])
		// Only a task that is tied to its node's outage is in that outage's incident.
		tied := task.GetIncidentId() != "" && (task.GetFailureClass() != "node_lost" || task.GetNodeEvent() != "")
		return differ([]bool{len(incidents) == 1, tied}, []bool{want.incident, want.incident})
	}
	stack.Eventually(s.t, "the incidents are as they should be", expectIncident)
}
