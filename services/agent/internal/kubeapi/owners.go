package kubeapi

import (
	"context"
	"math"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"example.com/muster/services/agent/internal/describe"
)

// longestChain ends a chain of owners that loops.
const longestChain = 8

type ownerKind struct{ group, kind, resource string }

var readableOwners = []ownerKind{
	{"batch", "Job", "jobs"},
	{"batch", "CronJob", "cronjobs"},
	{"apps", "ReplicaSet", "replicasets"},
	{"apps", "Deployment", "deployments"},
	{"apps", "StatefulSet", "statefulsets"},
}

// TopOwner follows a chain of owners as far as it can be read. With an error, which may pass, it
// returns the last owner that it knows.
func (c *Client) TopOwner(ctx context.Context, owner describe.Owner) (describe.Owner, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for range longestChain {
		i := slices.IndexFunc(readableOwners, func(k ownerKind) bool { return k.group == owner.Group && k.kind == owner.Kind })
		if i < 0 {
			break
		}
		resource := schema.GroupVersionResource{Group: owner.Group, Version: "v1", Resource: readableOwners[i].resource}
		object, err := c.metadata.Resource(resource).Namespace(owner.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			break
		}
		if err != nil {
			return owner, err
		}
		above := describe.OwnerOf(object)
		if object.UID != owner.UID || above.UID == "" {
			break
		}
		owner = above
	}
	return owner, nil
}

// JobStatus reads a Job. The status is zero if the Job is gone, or the agent may not read it.
func (c *Client) JobStatus(ctx context.Context, owner describe.Owner) (status describe.JobStatus, err error) {
	var job batchv1.Job
	err = c.batch.Get().Namespace(owner.Namespace).Resource("jobs").Name(owner.Name).Timeout(callTimeout).Do(ctx).Into(&job)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || (err == nil && job.UID != owner.UID) {
		return status, nil
	}
	for _, c := range job.Status.Conditions {
		if (c.Type == batchv1.JobFailureTarget || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue {
			status.FailedFor = c.Reason
		}
	}
	if seconds, start := job.Spec.ActiveDeadlineSeconds, job.Status.StartTime; seconds != nil && start != nil {
		status.Deadline = time.Unix(start.Unix()+min(*seconds, math.MaxInt32), 0)
	}
	status.Suspended = ptr.Deref(job.Spec.Suspend, false)
	return status, err
}
