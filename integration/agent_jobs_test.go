package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
)

const pinLabel = "example.com/pin"

// startExecutor adds the rights that docs/executors.md lists, a queue and an agent that runs its jobs.
func (s *site) startExecutor(nodes []string, flags ...string) *stack.Process {
	const rbac = "apiVersion: rbac.authorization.k8s.io/v1, metadata: {name: jobs}"
	collections := "/apis/rbac.authorization.k8s.io/v1/namespaces/" + s.name
	s.cluster.Create(s.t, collections+"/roles", "{"+rbac+`, kind: Role, rules: [
		{apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}, {apiGroups: [""], resources: [pods/log], verbs: [get]}]}`)
	s.cluster.Create(s.t, collections+"/rolebindings", "{"+rbac+", kind: RoleBinding, roleRef: {kind: Role, name: jobs}, subjects: [{kind: User, name: "+s.name+"}]}")
	for _, node := range nodes {
		s.addNode(node)
		s.patchNode(node, fmt.Sprintf(`{"metadata": {"labels": {%q: %q, "site": %q}}}`, pinLabel, node, s.name))
	}
	stack.Eventually(s.t, "the queue is made", func() error {
		_, err := s.stack.Jobs(s.t).ApplyQueues(s.t.Context(), &musterv1.ApplyQueuesRequest{Queues: []*musterv1.Queue{
			{Name: s.name, Pods: &musterv1.PodPolicy{Namespaces: []string{s.name}}},
		}})
		return err
	})
	return s.startAgent(append(flags, "--job-namespaces="+s.name, "--job-node-label="+pinLabel)...)
}

// awaitPod waits until one pod has the labels.
func (s *site) awaitPod(selector string) (pod *corev1.Pod) {
	s.t.Helper()
	stack.Eventually(s.t, "there is a pod with "+selector, func() error {
		pods, err := s.cluster.Core.Pods(s.name).List(s.t.Context(), metav1.ListOptions{LabelSelector: selector})
		if must(s.t, err); len(pods.Items) > 0 {
			pod = &pods.Items[0]
		}
		return differ(len(pods.Items), 1)
	})
	return pod
}

// bind does kube-scheduler's part and the kubelet's, and returns the node.
func (s *site) bind(pod *corev1.Pod) string {
	s.t.Helper()
	node := pod.Spec.NodeSelector[pinLabel]
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Kind: "Node", Name: s.host(node)}}
	must(s.t, s.cluster.Core.Pods(s.name).Bind(s.t.Context(), binding, metav1.CreateOptions{}))
	s.setPhase(pod.Name, corev1.PodRunning)
	return node
}

func testAgentRunsJobs(t *testing.T, s *site) {
	agent, jobs := s.startExecutor([]string{"a", "b"}), s.stack.Jobs(t)
	id := jobs.Submit(t, &musterv1.JobSpec{
		Name: "train", Queue: s.name, Backend: s.name, Selector: "site=" + s.name,
		Resources: map[string]string{stack.GPU: "2"}, Run: &musterv1.Workload{Image: "train", Command: []string{"train"}},
	})[0]
	pod := s.awaitPod("muster/attempt=0,muster/job=" + id)
	expect(t, "the pod's node and GPUs", []string{pod.Spec.NodeName, new(pod.Spec.Containers[0].Resources.Limits[stack.GPU]).String()}, []string{"", "2"})
	first := s.bind(pod)
	jobs.Await(t, id, "running", 1)

	agent.Kill(t)
	agent.Start(t)
	s.deleteNode(first)
	pod = s.awaitPod("muster/attempt=1,muster/job=" + id)
	if s.bind(pod) == first {
		t.Errorf("the retry is on the deleted node %s", first)
	}
	s.setPhase(pod.Name, corev1.PodSucceeded)
	expect(t, "why the first attempt ended", jobs.Await(t, id, "succeeded", 2).GetAttempts()[0].GetCause(), "node_lost")

	agent.Stop(t)
	s.startAgent("--job-namespaces="+s.name, "--job-node-label="+pinLabel, "--job-bind-within=1s")
	id = jobs.Submit(t, &musterv1.JobSpec{Name: "unplaced", Queue: s.name, Backend: s.name, Selector: "site=" + s.name, Run: &musterv1.Workload{Image: "train"}})[0]
	stack.Eventually(t, "a pod that is not placed gives its lease back", func() error {
		resp, err := jobs.GetJob(t.Context(), &musterv1.GetJobRequest{Id: id})
		if status := resp.GetJob().GetStatus(); err == nil && (status.GetReturns() == 0 || !strings.Contains(status.GetReason(), "not placed")) {
			err = fmt.Errorf("the job is %v", status)
		}
		return err
	})
	s.stack.CLI(t, "job cancel", id).Output(t)
	stack.Eventually(t, "a cancelled job has no pods", func() error {
		pods, err := s.cluster.Core.Pods(s.name).List(t.Context(), metav1.ListOptions{LabelSelector: "muster/job=" + id})
		must(t, err)
		return differ(len(pods.Items), 0)
	})
}

func testAgentRunsApplication(t *testing.T, s *site) {
	agent, a := s.startExecutor([]string{"a", "b", "c"}), newApp(t, s.stack, s.name)
	// It plays kube-scheduler and the kubelets until the pods are as wanted.
	awaitPods := func(want ...string) {
		t.Helper()
		stack.Eventually(t, "the nodes have exactly their pods", func() error {
			pods, err := s.cluster.Core.Pods(s.name).List(t.Context(), metav1.ListOptions{})
			must(t, err)
			var got []string
			for _, pod := range pods.Items {
				if got = append(got, pod.Spec.NodeSelector[pinLabel]+" "+pod.Spec.Containers[0].Image); pod.DeletionTimestamp != nil {
					s.deletePod(pod.Name)
				} else if pod.Spec.NodeName == "" {
					s.bind(&pod)
				}
			}
			slices.Sort(got)
			return differ(got, want)
		})
	}
	spec := func(image string) string {
		return webApp("{image: '"+image+"'}", "{nodes: [NAME/NAME-a, NAME/NAME-b]}") + "queue: NAME\n"
	}
	a.apply(spec("web:1"))
	awaitPods("a web:1", "b web:1")
	a.await("ready", 1)
	a.apply(spec("web:2"))
	agent.Kill(t)
	agent.Start(t)
	awaitPods("a web:2", "b web:2")
	a.await("ready", 2)
	a.apply(planOf("shift", 2, "[{do: move, component: web, from: NAME/NAME-a, to: NAME/NAME-c}]"))
	awaitPods("b web:2", "c web:2")
	a.delete()
	awaitPods()
	a.awaitGone()
}
