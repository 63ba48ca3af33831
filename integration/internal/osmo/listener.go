package osmo

import (
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/muster/integration/internal/kube"
	"example.com/muster/integration/internal/stack"
)

// A Listener reports a cluster.
type Listener struct {
	Nodes, Pods, Control *Socket

	cluster *kube.Cluster
	rules   map[string]string
	// sent has the last body about each subject, and hostnames the nodes that were last listed.
	sent      map[string]Object
	hostnames []string
}

// Listen connects to the gateway at a URL, and takes the first rules.
func (l Login) Listen(t testing.TB, gateway string, cluster *kube.Cluster) *Listener {
	t.Helper()
	listener := &Listener{
		Nodes: l.Open(t, gateway, "node"), Pods: l.Open(t, gateway, "pod"), Control: l.Open(t, gateway, "control"),
		cluster: cluster, sent: map[string]Object{},
	}
	listener.AwaitRules(t)
	return listener
}

// AwaitRules takes the next condition rules, and returns them.
func (l *Listener) AwaitRules(t testing.TB) map[string]string {
	t.Helper()
	frame, err := l.Control.Next(t)
	must(t, err)
	rules, err := json.Marshal(frame.Body["rules"])
	must(t, err)
	l.rules = nil
	must(t, json.Unmarshal(rules, &l.rules))
	return l.rules
}

// Report sends what has changed in the cluster since the last time, and takes no ack.
func (l *Listener) Report(t testing.TB) {
	t.Helper()
	nodes, err := l.cluster.Core.Nodes().List(t.Context(), metav1.ListOptions{})
	must(t, err)
	pods, err := l.cluster.Core.Pods("").List(t.Context(), metav1.ListOptions{LabelSelector: "osmo.task_uuid"})
	must(t, err)
	var hostnames []string
	for _, node := range nodes.Items {
		hostnames = append(hostnames, node.Name)
		l.sendIfChanged(t, l.Nodes, node.Name, "resource", l.describeNode(node))
		l.sendIfChanged(t, l.Nodes, node.Name, "resource_usage", describeUsage(node.Name, pods.Items))
	}
	for _, gone := range l.hostnames {
		if !slices.Contains(hostnames, gone) {
			l.Nodes.Send(t, Delete(gone))
			maps.DeleteFunc(l.sent, func(_ string, body Object) bool { return body["hostname"] == gone })
		}
	}
	if l.hostnames == nil {
		l.Nodes.Send(t, NewFrame("node_hash", Object{"node_hashes": hostnames}))
	}
	l.hostnames = hostnames
	for _, pod := range pods.Items {
		l.sendIfChanged(t, l.Pods, pod.Name, "update_pod", Pod(pod.Labels["osmo.task_uuid"], pod.Spec.NodeName, statuses[pod.Status.Phase]).Body)
	}
}

func (l *Listener) sendIfChanged(t testing.TB, socket *Socket, subject, kind string, body Object) {
	t.Helper()
	if !reflect.DeepEqual(l.sent[kind+subject], body) {
		l.sent[kind+subject] = body
		socket.Send(t, NewFrame(kind, body))
	}
}

var statuses = map[corev1.PodPhase]string{
	corev1.PodPending: "SCHEDULING", corev1.PodRunning: "RUNNING", corev1.PodSucceeded: "COMPLETED", corev1.PodFailed: "FAILED",
}

func (l *Listener) describeNode(node corev1.Node) Object {
	gpus := node.Status.Allocatable[stack.GPU]
	body := Node(node.Name, gpus.String()).Body
	available, conditions := !node.Spec.Unschedulable, []string{}
	for _, c := range node.Status.Conditions {
		if c.Status == corev1.ConditionTrue {
			conditions = append(conditions, string(c.Type))
		}
		for kind, status := range l.rules {
			if regexp.MustCompile("^"+kind).MatchString(string(c.Type)) && !regexp.MustCompile(status).MatchString(string(c.Status)) {
				available = false
			}
		}
	}
	body["available"], body["conditions"], body["label_fields"] = available, conditions, node.Labels
	return body
}

func describeUsage(hostname string, pods []corev1.Pod) Object {
	var gpus int64
	for _, pod := range pods {
		if pod.Spec.NodeName == hostname && (pod.Status.Phase == corev1.PodRunning || pod.Status.Phase == corev1.PodPending) {
			requested := pod.Spec.Containers[0].Resources.Requests[stack.GPU]
			gpus += requested.Value()
		}
	}
	return Usage(hostname, gpus).Body
}
