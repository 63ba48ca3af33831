package integration

import (
	"fmt"
	"maps"
	"net/url"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
)

func (s *site) evict(pod string) {
	s.t.Helper()
	must(s.t, s.cluster.Core.Pods(s.name).EvictV1(s.t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod, Namespace: s.name}}))
}

// taint keeps the node's other taints, which the controllers may be changing too.
func (s *site) taint(node, key string) {
	s.t.Helper()
	stack.Eventually(s.t, "the node is tainted", func() error {
		n, err := s.cluster.Core.Nodes().Get(s.t.Context(), s.host(node), metav1.GetOptions{})
		if err == nil {
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
			_, err = s.cluster.Core.Nodes().Update(s.t.Context(), n, metav1.UpdateOptions{})
		}
		return err
	})
}

func (s *site) awaitState(node, state string) {
	s.t.Helper()
	awaitSiteNode(s, node, state, (*musterv1.Node).GetState)
}

func (s *site) powerOff(node string) {
	s.t.Helper()
	s.cluster.Kubelets.PowerOff(s.t, s.host(node))
	s.awaitState(node, "unavailable")
}

// departuresOf is how the reliability report counts a node's.
func departuresOf(t *testing.T, s *stack.Stack, backend, hostname string) string {
	t.Helper()
	s.Settle(t)
	pages, err := stack.Pages[*musterv1.GetReliabilityResponse](s.Client, "/v1/reports/reliability", url.Values{"backend": {backend}, "hostname": {hostname}})
	must(t, err)
	r := pages[0].GetFleet()
	return fmt.Sprintf("faults: %d, planned: %d, spot: %d", r.GetFaults(), r.GetPlannedDepartures(), r.GetSpotReclaims())
}

const (
	noDeparture = "faults: 0, planned: 0, spot: 0"
	oneFault    = "faults: 1, planned: 0, spot: 0"
	onePlanned  = "faults: 0, planned: 1, spot: 0"
	oneSpot     = "faults: 0, planned: 0, spot: 1"
)

// expectGone deletes nodes, and requires that each has left in one way.
func (s *site) expectGone(want string, nodes ...string) {
	s.t.Helper()
	for _, node := range nodes {
		s.deleteNode(node)
		s.awaitState(node, "removed")
		expect(s.t, "how "+node+" left", departuresOf(s.t, s.stack, s.name, s.host(node)), want)
	}
}

// busyNodes adds nodes, each with a running task in a pod of the same name, and returns the tasks.
func (s *site) busyNodes(labels map[string]string, nodes ...string) map[string]string {
	s.t.Helper()
	tasks := map[string]string{}
	for _, node := range nodes {
		s.addNode(node, func(n *corev1.Node) { maps.Copy(n.Labels, labels) })
		tasks[node] = s.runPod(node, node)
		s.awaitTask(tasks[node], "RUNNING")
	}
	return tasks
}

func testReboot(t *testing.T, s *site) {
	s.startAgent()
	tasks := s.busyNodes(nil, "slow", "quick")
	served := s.runPod("served", "slow", func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyAlways })
	s.powerOff("slow")
	for node, uid := range tasks {
		s.cluster.Kubelets.PowerOn(t, s.host(node))
		s.awaitTask(uid, "FAILED_BACKEND_ERROR node_lost")
		incidents := incidentsOn(t, s.stack, s.name, s.host(node))
		expect(t, "the incidents of "+node, each(incidents, (*musterv1.Incident).GetId), []string{s.task(uid).GetIncidentId()})
		expect(t, "how "+node+" left", departuresOf(t, s.stack, s.name, s.host(node)), oneFault)
	}
	s.awaitTask(served, "RUNNING, restarts: 1")
}

func testPlannedDepartures(t *testing.T, s *site) {
	s.allowCordons()
	s.startAgent("--enforce-cordons")
	tasks := s.busyNodes(nil, "upgraded", "consolidated", "drained")

	s.patchNode("upgraded", `{"spec": {"unschedulable": true}}`)
	s.evict("upgraded")
	s.awaitTask(tasks["upgraded"], "FAILED_EVICTED evicted")
	s.powerOff("upgraded")

	s.taint("consolidated", "karpenter.sh/disrupted")
	s.evict("consolidated")
	s.awaitTask(tasks["consolidated"], "FAILED_EVICTED evicted")

	s.stack.CLI(t, "drain", s.name+"/"+s.host("drained"), "-m", "fan", "--wait", "--timeout=1m").Output(t)
	expect(t, "the drained node's task", stateOf(s.task(tasks["drained"])), "FAILED_EVICTED evicted")
	s.powerOff("drained")

	s.expectGone(onePlanned, "upgraded", "consolidated", "drained")
	s.expectNobodyWoken("upgraded", "consolidated", "drained")
}

func testReplacementIsAFault(t *testing.T, s *site) {
	s.startAgent()
	tasks := s.busyNodes(nil, "broken")
	s.powerOff("broken")
	s.taint("broken", "karpenter.sh/disrupted")
	awaitSiteNode(s, "broken", true, (*musterv1.Node).GetScalingDown)
	s.expectGone(oneFault, "broken")
	s.awaitTask(tasks["broken"], "FAILED_BACKEND_ERROR node_lost")
	expect(t, "incidents", len(incidentsOn(t, s.stack, s.name, s.host("broken"))), 1)
}

func testSpotNodes(t *testing.T, s *site) {
	s.startAgent()
	gke := s.busyNodes(map[string]string{"cloud.google.com/gke-spot": "true"}, "gke")["gke"]
	eks := s.busyNodes(map[string]string{"eks.amazonaws.com/capacityType": "SPOT"}, "eks")["eks"]

	s.patchNode("gke", `{"status": {"conditions": [{"type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": "node is shutting down"}]}}`, "status")
	s.awaitState("gke", "unavailable")
	s.taint("eks", "aws-node-termination-handler/spot-itn")
	s.patchNode("eks", `{"spec": {"unschedulable": true}}`)
	s.evict("eks")
	s.awaitTask(eks, "FAILED_EVICTED preempted")

	s.expectGone(oneSpot, "gke", "eks")
	s.awaitTask(gke, "FAILED_BACKEND_ERROR preempted")
	s.expectNobodyWoken("gke", "eks")
}

func testMissingGPUs(t *testing.T, s *site) {
	s.startAgent()
	s.addNode("joins", func(n *corev1.Node) {
		n.Status.Capacity[stack.GPU], n.Status.Allocatable[stack.GPU] = resource.MustParse("16"), resource.MustParse("0")
	})
	s.awaitState("joins", "available")
	var capacity musterv1.GetCapacityResponse
	must(t, protojson.Unmarshal([]byte(s.stack.CLI(t, "capacity", "-b", s.name, "-l", "site="+s.name, "-o", "json").Output(t)), &capacity))
	expect(t, "the GPUs", capacity.GetTotal().GetGpus(), &musterv1.Amounts{Allocatable: 16, Unavailable: 16})
	if listed := s.stack.CLI(t, "nodes", "-b", s.name, "--search", s.name).Output(t); !strings.Contains(listed, "(16 unavailable)") {
		t.Errorf("the node is listed as:\n%s", listed)
	}

	s.addNode("plugin")
	for _, gpus := range []string{"8", "0", "8", "0", "8", "0", "8"} {
		s.patchNode("plugin", `{"status": {"allocatable": {"nvidia.com/gpu": "`+gpus+`"}}}`, "status")
		awaitSiteNode(s, "plugin", gpus, func(n *musterv1.Node) string { return n.GetAllocatable()[stack.GPU] })
	}
	expect(t, "how the node left", departuresOf(t, s.stack, s.name, s.host("plugin")), noDeparture)
	s.expectNobodyWoken("joins", "plugin")
}
