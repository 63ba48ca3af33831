package execute

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/agent/internal/describe"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/client/executor"
	"example.com/muster/services/internal/model/report"
)

const (
	// pauseAt is how many pods may wait to be created before the executor asks for no more leases.
	pauseAt = 200
	// overdue is how long after its grace a pod counts as gone. On a dead node it stays for ever.
	overdue   = time.Minute
	mostTries = 10
)

// reconcile does whatever each run needs next, until ctx ends.
func (e *Executor) reconcile(ctx context.Context, watching func() bool) {
	for {
		runs, waiting := map[executor.Ref]run{}, 0
		e.mu.Lock()
		for ref, r := range e.runs {
			if runs[ref] = *r; r.lease != nil {
				waiting++
			}
		}
		e.mu.Unlock()
		live := watching()
		e.session.SetPaused(waiting > pauseAt || !live)
		var failure error
		for ref, r := range runs {
			if live && ctx.Err() == nil {
				failure = cmp.Or(failure, e.advance(ctx, ref, r))
			}
		}
		changed := e.changed
		if failure != nil && ctx.Err() == nil {
			e.Log.Warn("cannot create or delete a job's pod; will retry", "error", failure)
			changed = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
			// A pass looks at every pod, so a burst of changes shares one.
			time.Sleep(20 * time.Millisecond)
		case <-time.After(time.Second):
		}
	}
}

// amend changes a run, unless its pod has gone meanwhile.
func (e *Executor) amend(ref executor.Ref, change func(*run)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if r := e.runs[ref]; r != nil {
		change(r)
	}
}

func (e *Executor) advance(ctx context.Context, ref executor.Ref, r run) error {
	switch pod := r.pod; {
	case pod == nil && r.order != nil:
		e.forget(ref)
	case pod == nil:
		return e.create(ctx, ref, r)
	case r.unsure:
		err := e.Cluster.CheckPod(ctx, pod.namespace, pod.name)
		e.amend(ref, func(r *run) { r.unsure = err != nil })
		return e.unlessGone(ref, err)
	case r.endedAt.IsZero() && (pod.ended || (!pod.goneBy.IsZero() && time.Since(pod.goneBy) > overdue)):
		e.amend(ref, func(r *run) { r.endedAt = time.Now() })
		e.session.Release(ref)
	case r.deleted || (!pod.goneBy.IsZero() && r.order == nil):
	case pod.ended && time.Since(r.endedAt) > e.KeepPods:
		return e.stop(ctx, ref, pod, nil)
	case pod.ended:
	case pod.failed && pod.busy && !r.expired:
		err := e.Cluster.ExpirePod(ctx, pod.namespace, pod.name)
		e.amend(ref, func(r *run) { r.expired = err == nil })
		return e.unlessGone(ref, err)
	case pod.failed:
		// It is about to end by itself, and its log says why.
	case r.order != nil:
		return e.stop(ctx, ref, pod, r.order)
	case !pod.bound && time.Since(pod.createdAt) > e.BindWithin:
		reason := fmt.Sprintf("its pod was not placed within %v: %s", e.BindWithin, cmp.Or(safetext.Clean(pod.unplaceable), "kube-scheduler has not said why"))
		e.session.Return(ref, reason)
		e.Stop(&musterv1.Cancellation{Attempt: ref.Proto(), Status: report.FailedCanceled, Reason: reason})
	}
	return nil
}

func (e *Executor) unlessGone(ref executor.Ref, err error) error {
	if apierrors.IsNotFound(err) {
		e.forget(ref)
		return nil
	}
	return err
}

// stop first says why on the pod, so that its end is not reported as the cluster's failure.
func (e *Executor) stop(ctx context.Context, ref executor.Ref, pod *sighting, order *musterv1.Cancellation) (err error) {
	if order != nil {
		err = e.Cluster.AnnotatePod(ctx, pod.namespace, pod.name, map[string]string{
			describe.StopStatusAnnotation: order.GetStatus(), describe.StopReasonAnnotation: order.GetReason(),
		})
	}
	if err == nil {
		err = e.Cluster.DeletePod(ctx, pod.namespace, pod.name)
	}
	e.amend(ref, func(r *run) { r.deleted = err == nil })
	return e.unlessGone(ref, err)
}

func (e *Executor) create(ctx context.Context, ref executor.Ref, r run) error {
	giveBack := func(reason error) error {
		e.session.Return(ref, safetext.Clean(reason.Error()))
		e.forget(ref)
		return nil
	}
	namespace := r.lease.GetRun().GetNamespace()
	if !slices.Contains(e.Namespaces, namespace) {
		return giveBack(fmt.Errorf("namespace %s is not among the agent's --job-namespaces", namespace))
	}
	labels, err := e.Cluster.NodeLabels(ctx, r.lease.GetHostname())
	if err == nil {
		pod, unusable := e.podOf(r.lease, labels)
		if unusable != nil {
			return giveBack(unusable)
		}
		err = e.Cluster.CreatePod(ctx, pod)
	}
	switch {
	case err == nil || apierrors.IsAlreadyExists(err):
		e.amend(ref, func(r *run) {
			if r.lease = nil; r.pod == nil {
				r.pod = &sighting{ref: ref, namespace: namespace, name: podName(ref), createdAt: time.Now()}
			}
		})
		return nil
	case apierrors.IsInvalid(err), apierrors.IsForbidden(err), apierrors.IsNotFound(err), apierrors.IsBadRequest(err), r.tries >= mostTries && apierrors.IsInternalError(err):
		return giveBack(err)
	}
	e.amend(ref, func(r *run) { r.tries++ })
	return err
}
