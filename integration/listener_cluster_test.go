package integration

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"example.com/muster/integration/internal/kube"
	"example.com/muster/integration/internal/osmo"
	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
)

// asOSMOTask labels a pod as OSMO does. The task's uuid is the pod's name.
func asOSMOTask(pod *corev1.Pod) {
	pod.Labels = map[string]string{"osmo.workflow_uuid": "wf", "osmo.task_uuid": pod.Name}
}

// addOSMONode adds a node as OSMO needs it: its hostname label is its name, and it has a condition from the start.
func (s *site) addOSMONode(node string) {
	s.t.Helper()
	s.addNode(node, func(n *corev1.Node) {
		n.Labels[corev1.LabelHostname] = n.Name
		n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	})
}

// awaitListened waits until Muster has the cluster's nodes, with their labels and the GPUs in use, and these tasks.
func (s *site) awaitListened(unavailable string, tasks map[string]string) {
	s.t.Helper()
	const format = "available %v, GPUs %s of %s, labels %v"
	stack.Eventually(s.t, "Muster equals the cluster", func() error {
		nodes, err := s.cluster.Core.Nodes().List(s.t.Context(), metav1.ListOptions{})
		must(s.t, err)
		want, got := map[string]string{}, map[string]string{}
		for _, n := range nodes.Items {
			running, err := s.cluster.Core.Pods(s.name).List(s.t.Context(), metav1.ListOptions{FieldSelector: "status.phase=Running,spec.nodeName=" + n.Name})
			must(s.t, err)
			gpus := n.Status.Allocatable[stack.GPU]
			want[n.Name] = fmt.Sprintf(format, n.Name != s.host(unavailable), fmt.Sprint(len(running.Items)), gpus.String(), n.Labels)
		}
		for task, outcome := range tasks {
			want["task "+task] = outcome
		}
		stored, err := s.stack.ListNodes(url.Values{"backend": {s.name}})
		for _, n := range stored {
			got[n.GetHostname()] = fmt.Sprintf(format, n.GetAvailable(), n.GetUsage()[stack.GPU], n.GetAllocatable()[stack.GPU], n.GetLabels())
		}
		if err != nil {
			return err
		}
		attempts, err := s.stack.ListTasks(url.Values{"backend": {s.name}})
		for _, task := range attempts {
			got["task "+task.GetTaskUuid()] = task.GetStatus() + " " + task.GetFailureClass()
		}
		if err != nil {
			return err
		}
		return differ(got, want)
	})
}

func TestListenerReportsACluster(t *testing.T) {
	takeTurn(t)
	s, cluster := stack.Start(t, stack.Config{Encoding: stack.JSON}), kube.New(t)
	site, gateway := newSite(t, s, cluster, "listened"), "http://"+s.GatewayAddr
	jwt, _ := exchangeAt(t, http.DefaultClient, gateway, "any")
	l := osmo.Login{Backend: site.name, ClusterUID: "uid", Header: http.Header{"Authorization": {"Bearer " + jwt}}}.Listen(t, gateway, cluster)
	tasks := map[string]string{"succeeds": "RUNNING ", "dies": "RUNNING ", "goes-on": "RUNNING "}
	reportAndCompare := func(unavailable string) {
		t.Helper()
		l.Report(t)
		l.Nodes.Deliver(t)
		l.Pods.Deliver(t)
		site.awaitListened(unavailable, tasks)
	}

	for _, node := range []string{"a", "b", "c"} {
		site.addOSMONode(node)
	}
	succeeds := site.runPod("succeeds", "a", asOSMOTask)
	site.runPod("goes-on", "a", asOSMOTask)
	site.runPod("dies", "b", asOSMOTask)
	site.patchNode("c", `{"status": {"conditions": [{"type": "GpuBroken", "status": "True"}]}}`, "status")
	reportAndCompare("")

	cluster.Kubelets.Exit(types.UID(succeeds), "main", 0, 0)
	site.awaitPhase("succeeds", corev1.PodSucceeded)
	site.deleteNode("b")
	tasks["succeeds"], tasks["dies"] = "COMPLETED ", "FAILED_BACKEND_ERROR node_lost"
	reportAndCompare("")

	s.CLI(t, "backends set-rules", site.name, "Gpu=F.*", "Ready=(True)").Output(t)
	expect(t, "the new rules", l.AwaitRules(t), map[string]string{"Gpu": "False", "Ready": "True"})
	reportAndCompare("c")

	// Kafka has these, but the listener never reads their acks. What follows them reaches no gateway.
	site.addOSMONode("passing")
	site.runPod("cut-short", "passing", asOSMOTask)
	l.Report(t)
	tasks["cut-short"] = "RUNNING "
	site.awaitListened("c", tasks)
	site.deleteNode("passing")
	l.Report(t)
	tasks["cut-short"] = "FAILED_BACKEND_ERROR node_lost"
	site.awaitListened("c", tasks)
	s.Process(stack.Gateway).Kill(t)
	site.patchNode("a", `{"metadata": {"labels": {"changed": "meanwhile"}}}`)
	l.Report(t)

	other := s.Add(t, stack.Gateway)
	other.AwaitReady(t)
	l.Nodes.Connect(t, "http://"+other.GRPCAddr)
	l.Pods.Connect(t, "http://"+other.GRPCAddr)
	reportAndCompare("c")
	s.Settle(t)
	var kinds []string
	for _, change := range s.NodeChanges(t, site.name) {
		if change.GetNode().GetHostname() == site.host("passing") && change.GetKind() != "changed" {
			kinds = append(kinds, change.GetKind())
		}
	}
	expect(t, "what was published of the node that came and went", kinds, []string{"added", "removed"})
	expect(t, "dead letters", s.DeadLetters(t, site.name), []*musterv1.DeadLetter{})
}
