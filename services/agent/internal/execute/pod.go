package execute

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/agent/internal/describe"
	"example.com/muster/services/internal/client/executor"
)

// podName is the same at every try, so a lease never makes two pods.
func podName(ref executor.Ref) string { return ref.TaskUUID + "-" + strconv.Itoa(int(ref.Attempt)) }

// podOf pins the pod by a selector rather than by its node's name, so that kube-scheduler still
// checks its volumes, ports and affinity.
func (s Settings) podOf(lease *musterv1.Lease, nodeLabels map[string]string) (*corev1.Pod, error) {
	pin, labelled := nodeLabels[s.NodeLabel]
	if !labelled {
		return nil, fmt.Errorf("the node has no label %s to pin a pod by", s.NodeLabel)
	}
	ref := executor.RefOf(lease.GetAttempt())
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: lease.GetRun().GetNamespace(), Name: podName(ref),
		Labels: map[string]string{
			describe.JobLabel: lease.GetJobId(), describe.TaskLabel: ref.TaskUUID, describe.AttemptLabel: strconv.Itoa(int(ref.Attempt)),
		},
		Annotations: map[string]string{describe.QueueAnnotation: lease.GetQueue(), "muster/user": lease.GetUser(), "muster/job-set": lease.GetJobSet()},
	}}
	encoded, err := lease.GetRun().GetPod().MarshalJSON()
	if err == nil {
		err = json.Unmarshal(encoded, &pod.Spec)
	}
	if err != nil || len(pod.Spec.Containers) == 0 {
		return nil, cmp.Or(err, errors.New("the lease has no pod"))
	}
	spec := &pod.Spec
	spec.NodeSelector, spec.RestartPolicy = map[string]string{s.NodeLabel: pin}, corev1.RestartPolicyNever
	if s.PriorityClass != "" {
		spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = s.PriorityClass, nil, nil
	}
	for _, t := range lease.GetTolerations() {
		spec.Tolerations = append(spec.Tolerations, corev1.Toleration{
			Key: t.GetKey(), Operator: corev1.TolerationOperator(t.GetOperator()), Value: t.GetValue(), Effect: corev1.TaintEffect(t.GetEffect()),
		})
	}
	env := map[string]string{"MUSTER_NODE": lease.GetHostname()}
	maps.Copy(env, lease.GetRun().GetEnv())
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			var added []corev1.EnvVar
			for _, name := range slices.Sorted(maps.Keys(env)) {
				// Kubernetes would expand $(NAME).
				added = append(added, corev1.EnvVar{Name: name, Value: strings.ReplaceAll(env[name], "$", "$$")})
			}
			// They go first, so that the container's own can refer to them.
			containers[i].Env = append(added, containers[i].Env...)
		}
	}
	return pod, nil
}

// A sighting is what the executor keeps of one of its pods.
type sighting struct {
	ref                        executor.Ref
	namespace, name, container string
	createdAt                  time.Time
	bound, ended               bool
	// failed is set as soon as a container has failed, which is before the pod has ended. busy says that another still runs.
	failed, busy bool
	// goneBy is set once the pod has been deleted, to the end of its grace.
	goneBy time.Time
	// unplaceable is what kube-scheduler has said.
	unplaceable string
}

func sight(pod *corev1.Pod) sighting {
	attempt, _ := strconv.ParseInt(pod.Labels[describe.AttemptLabel], 10, 32) // Such a pod is no lease's, and is left alone.
	s := sighting{
		ref:       executor.Ref{TaskUUID: pod.Labels[describe.TaskLabel], Attempt: int32(attempt)},
		namespace: pod.Namespace, name: pod.Name, container: pod.Spec.Containers[0].Name, createdAt: pod.CreationTimestamp.Time,
		bound: pod.Spec.NodeName != "", ended: describe.HasEnded(pod), failed: describe.HasFailed(pod),
		busy: describe.IsBusy(pod),
	}
	if pod.DeletionTimestamp != nil {
		s.goneBy = pod.DeletionTimestamp.Time
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			s.unplaceable = c.Message
		}
	}
	return s
}
