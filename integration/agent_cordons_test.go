package integration

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
)

// awaitCordon waits for a node's spec.unschedulable, and the reason that the agent has left on it.
func (s *site) awaitCordon(name string, unschedulable bool, reason string) {
	s.t.Helper()
	stack.Eventually(s.t, "the cordon of "+name+" is as it should be", func() error {
		node, err := s.cluster.Core.Nodes().Get(s.t.Context(), s.host(name), metav1.GetOptions{})
		if err != nil {
			return err
		}
		return differ([]any{node.Spec.Unschedulable, node.Annotations["muster/cordon-reason"]}, []any{unschedulable, reason})
	})
}

func (s *site) evictedPods() (names []string) {
	pods, err := s.cluster.Core.Pods(s.name).List(s.t.Context(), metav1.ListOptions{})
	must(s.t, err)
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp != nil {
			names = append(names, pod.Name)
		}
	}
	return names
}

func testAgentEnforcesCordons(t *testing.T, s *site) {
	rbac := func(kind, rest string) {
		s.cluster.Create(t, "/apis/rbac.authorization.k8s.io/v1/"+strings.ToLower(kind)+"s", strings.ReplaceAll(
			"{apiVersion: rbac.authorization.k8s.io/v1, kind: "+kind+", metadata: {name: NAME-cordons}, "+rest+"}", "NAME", s.name))
	}
	rbac("ClusterRole", `rules: [{apiGroups: [""], resources: [nodes], verbs: [patch]}, {apiGroups: [""], resources: [pods/eviction], verbs: [create]}]`)
	rbac("ClusterRoleBinding", "roleRef: {kind: ClusterRole, name: NAME-cordons}, subjects: [{kind: User, name: NAME}]")
	for _, node := range []string{"drained", "cordoned", "theirs"} {
		s.addNode(node)
	}
	// No controller runs here to add the taint.
	s.patchNode("theirs", `{"spec": {"unschedulable": true, "taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]}}`)
	s.runPod("task", "drained")
	s.runPod("stays", "cordoned")
	s.runPod("service", "drained", func(p *corev1.Pod) { p.Labels = nil })
	s.runPod("guarded", "drained", func(p *corev1.Pod) { p.Labels["guarded"] = "yes" })
	s.cluster.Create(t, "/apis/policy/v1/namespaces/"+s.name+"/poddisruptionbudgets",
		`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: all}, spec: {minAvailable: 1, selector: {matchLabels: {guarded: "yes"}}}}`)
	agent := s.startAgent("--enforce-cordons")
	awaitSiteNode(s, "theirs", "cordoned", (*musterv1.Node).GetState)
	awaitSiteNode(s, "cordoned", "available", (*musterv1.Node).GetState)
	awaitSiteNode(s, "drained", "available", (*musterv1.Node).GetState)

	name := func(node string) string { return s.name + "/" + s.host(node) }
	s.stack.CLI(t, "cordon", name("theirs"), name("cordoned"), "-m", "look").Output(t)
	expect(t, "the answer", s.stack.CLI(t, "drain", name("drained"), "-m", "fan").Output(t), name("drained")+" is draining\n")
	s.awaitCordon("cordoned", true, "anonymous: look")
	s.awaitCordon("drained", true, "anonymous: fan")
	s.awaitRoute("/logs", "evict "+s.name+"/guarded")
	expect(t, "evicted pods", s.evictedPods(), []string{"task"})
	s.deletePod("task") // As its kubelet would.
	awaitSiteNode(s, "drained", 1, (*musterv1.Node).GetDrainTasksLeft)

	s.patchNode("cordoned", `{"spec": {"unschedulable": false}}`)
	s.awaitCordon("cordoned", true, "anonymous: look")

	// Cordons, were they sent to a client that has not asked, would come before this change of rules.
	osmo, err := s.stack.Listener.NodeConditionStream(stack.As(t, s.name))
	must(t, err)
	_, err = osmo.Recv()
	must(t, err)
	s.stack.CLI(t, "backends set-rules", s.name, "DiskPressure=False").Output(t)
	for next := (*operatorpb.NodeConditionStreamResponse)(nil); next.GetNodeConditions() == nil; {
		next, err = osmo.Recv()
		must(t, err)
		expect(t, "cordons sent to a client that did not ask", next.GetCordons(), nil)
	}

	agent.Stop(t)
	s.stack.CLI(t, "uncordon", name("theirs"), name("cordoned")).Output(t)
	agent.Start(t)
	s.awaitCordon("cordoned", false, "")
	s.awaitCordon("drained", true, "anonymous: fan")
	s.stack.CLI(t, "uncordon", name("drained")).Output(t)
	s.awaitCordon("drained", false, "")
	s.awaitCordon("theirs", true, "")
}
