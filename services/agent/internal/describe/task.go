package describe

import (
	"cmp"
	"slices"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/report"
)

// A Task is comparable: two are equal if they would be reported alike, now and if their pods went.
type Task struct {
	Attempt Attempt
	// Owner is the pod's own, which may not be the top one. It is zero if there is none.
	Owner unique.Handle[Owner]
	// Status is empty while the pod's phase is Unknown.
	Status string
	Bound  bool
	// Unexplained says that the pod waits, and only its events say why.
	Unexplained bool
	// AsksJob says that the pod was deleted, and only its Job knows whether that was a failure.
	AsksJob bool
	// Patience is how long a pod that is stuck may stay so, and otherwise zero. It counts from
	// StuckSince or, if the pod does not say, from when it was first seen stuck.
	Patience   time.Duration
	StuckSince time.Time

	history
	ifDeleted, ifStuck unique.Handle[verdict]
	packed             string
}

func (p Picker) task(pod *corev1.Pod, attempt Attempt, requests map[string]string, before *Task) *Task {
	task := &Task{Attempt: attempt, Bound: pod.Spec.NodeName != ""}
	if before != nil {
		task.history = before.history
	}
	task.see(pod)
	body := &operatorpb.UpdatePodBody{
		Node: pod.Spec.NodeName, PodIp: pod.Status.PodIP, Namespace: pod.Namespace, PodName: pod.Name,
		Team: cmp.Or(pod.Labels[p.TeamLabel], pod.Namespace), Requests: requests, Restarts: restartsOf(pod),
		PlacedAt: timestamp(placedAt(pod)), StartedAt: timestamp(startedAt(pod)), DeletionBeganAt: timestamp(task.deletedAt),
	}
	if containers := pod.Spec.Containers; len(containers) > 0 {
		body.Container, body.Image = containers[0].Name, text(containers[max(0, slices.IndexFunc(containers, usesGPU))].Image)
	}
	for _, c := range pod.Status.Conditions {
		body.Conditions = append(body.Conditions, &operatorpb.ConditionMessage{
			Type: text(string(c.Type)), Status: c.Status == corev1.ConditionTrue, Reason: text(c.Reason), Message: text(c.Message),
			Timestamp: timestamp(c.LastTransitionTime.Time),
		})
	}
	if owner := OwnerOf(pod); owner.UID != "" {
		task.Owner = unique.Make(owner)
	}

	var j judgement
	switch {
	case p.isLeased(pod):
		j, body.WorkflowUuid, body.Team = judgeLeased(pod, task.history), pod.Labels[JobLabel], text(pod.Annotations[QueueAnnotation])
	case isOSMOs(pod):
		j, body.WorkflowUuid = judgeOSMOs(pod, task.history), pod.Labels[workflowLabel]
	default:
		j = judge(pod, task.history)
	}
	if task.state(body, j.now); task.Finished() {
		body.FinishedAt = timestamp(task.finishedAt(pod))
	} else {
		task.ifDeleted, task.Unexplained = unique.Make(j.ifDeleted), task.Bound && task.Status != report.Running && isRoutineWait(j.now.reason)
		if task.Patience, task.StuckSince = j.patience, j.stuckSince; j.patience > 0 {
			task.ifStuck = unique.Make(j.ifStuck)
		}
	}
	task.packed = pack(body)
	return task
}

// state puts a verdict in the task and its body.
func (t *Task) state(body *operatorpb.UpdatePodBody, v verdict) {
	t.Status, body.ExitCode, body.Reason, body.Message = v.status, v.exitCode, text(v.reason), text(v.message)
	t.AsksJob = v.asksJob && t.Owner != (unique.Handle[Owner]{}) && t.Owner.Value().IsJob()
}

// with is a copy of the task that has another verdict.
func (t *Task) with(v verdict) *Task {
	changed, body := *t, unpack(t.packed, &operatorpb.UpdatePodBody{})
	changed.state(body, v)
	changed.packed, changed.Patience, changed.Unexplained = pack(body), 0, false
	return &changed
}

// Finished says whether the status is an outcome.
func (t *Task) Finished() bool { return report.IsFinished(t.Status) }

// Report describes the task under its top owner, which is zero if it has none. why is the pod's
// latest event that explains a wait, or nil.
func (t *Task) Report(top Owner, why *Event) *operatorpb.UpdatePodBody {
	body := unpack(t.packed, &operatorpb.UpdatePodBody{})
	body.TaskUuid, body.RetryId, body.Status = t.Attempt.TaskUUID, t.Attempt.RetryID, t.Status
	body.OwnerKind, body.OwnerName = text(top.Kind), text(top.Name)
	body.WorkflowUuid = cmp.Or(body.GetWorkflowUuid(), text(string(top.UID)), t.Attempt.TaskUUID)
	if t.Unexplained && why != nil {
		event := why.Report(t.Attempt)
		body.Reason, body.Message = event.GetReason(), explain(event.GetReason(), event.GetMessage())
	}
	return body
}

// Deleted is the unfinished task once its pod has been seen to go.
func (t *Task) Deleted() *Task { return t.with(t.ifDeleted.Value()) }

// Missing is the unfinished task once its pod has gone unseen. It may as well have finished as been deleted.
func (t *Task) Missing() *Task {
	if t.endedByItself || !t.deletedAt.IsZero() {
		return t.Deleted()
	}
	return t.with(verdict{report.FailedBackendError, exitBackendError, report.Vanished, "the pod went while the agent could not watch it, so its end is unknown", false})
}

// Relabelled is the unfinished task once its pod's labels name another.
func (t *Task) Relabelled() *Task {
	return t.with(verdict{report.FailedBackendError, exitBackendError, report.Vanished, "the pod's labels changed before it finished, so it is no longer this task", false})
}

// Stuck is the task once Patience has run out.
func (t *Task) Stuck() *Task { return t.with(t.ifStuck.Value()) }

// A Job is what one says of itself when it has had a pod deleted. It is zero if it is gone or unreadable.
type Job struct {
	// FailedFor is the reason why it has failed or is about to.
	FailedFor string
	Suspended bool
	// Deadline is when it runs out of time, if it does.
	Deadline time.Time
}

// Explained is the task in the light of its Job's answer.
func (t *Task) Explained(job Job) *Task {
	body := unpack(t.packed, &operatorpb.UpdatePodBody{})
	v := verdict{t.Status, body.GetExitCode(), body.GetReason(), body.GetMessage(), false}
	// The controller deletes a Job's pods before it says why.
	overdue := !job.Deadline.IsZero() && !t.deletedAt.Before(job.Deadline)
	switch {
	case job.FailedFor == report.DeadlineExceeded || (overdue && job.FailedFor == "" && !job.Suspended):
		v = t.outOfTime("its Job ran for longer than its activeDeadlineSeconds")
	case job.FailedFor != "" && v.reason == report.Deleted:
		v = stopped("its Job has failed: " + job.FailedFor)
	case job.Suspended:
		v = stopped("its Job was suspended")
	}
	v.asksJob = false
	return t.with(v)
}

func explain(what, detail string) string {
	if what == "" || detail == "" {
		return what + detail
	}
	return what + ": " + detail
}
