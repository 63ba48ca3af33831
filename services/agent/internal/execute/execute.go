// Package execute runs leases as pods. The tracker reports them, as it does any task's pod.
package execute

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/agent/internal/describe"
	"example.com/muster/services/agent/internal/kubeapi"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/client/executor"
	"example.com/muster/services/internal/model/report"
)

// mostLogBytes is above what a kubelet keeps of one container by default.
const mostLogBytes = 64 << 20

// Settings are the executor's flags.
type Settings struct {
	Namespaces               []string
	NodeLabel, PriorityClass string
	BindWithin, KeepPods     time.Duration
	Appetite                 executor.Limits
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	flags.StringSliceVar(&s.Namespaces, "job-namespaces", nil, "run Muster's jobs as pods in these namespaces; needs the rights to create, patch and delete pods there")
	flags.StringVar(&s.NodeLabel, "job-node-label", "kubernetes.io/hostname", "node label by which a job's pod is pinned; each node needs a value of its own")
	flags.StringVar(&s.PriorityClass, "job-priority-class", "", "priority class to give every job's pod")
	settings.Duration(flags, &s.BindWithin, "job-bind-within", 2*time.Minute, "how long kube-scheduler has to place a pod before its lease is given back")
	settings.Duration(flags, &s.KeepPods, "job-keep-pods", time.Hour, "how long a finished pod is kept, for its log")
	s.Appetite.Bind(flags)
}

// An Executor serves a cluster for one term of the agent's leadership.
type Executor struct {
	Settings
	Cluster *kubeapi.Client
	Log     *slog.Logger

	session *executor.Client
	changed loop.Signal
	mu      sync.Mutex
	runs    map[executor.Ref]*run
}

// A run is a lease, a pod, or both. The lock guards it.
type run struct {
	// lease is nil once there has been a pod.
	lease *musterv1.Lease
	// pod has only its names until the mirror has shown it.
	pod   *sighting
	order *musterv1.Cancellation
	// unsure is for a pod that the mirror's last list lacked.
	unsure, deleted, expired bool
	tries                    int
	endedAt                  time.Time
}

// Run returns when ctx ends, or the executor has been dismissed. Pods outlive it unless it has.
func (e *Executor) Run(ctx context.Context, conn grpc.ClientConnInterface, backend string, registration *musterv1.Registration) {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	e.runs, e.changed = map[executor.Ref]*run{}, loop.NewSignal()
	e.session = &executor.Client{Conn: conn, Backend: backend, Registration: registration, Runner: e, Log: e.Log}
	pods := kubeapi.MirrorLabelledPods(e.Cluster, e.Log, describe.TaskLabel, sight, kubeapi.Sink[sighting]{Put: e.put, Delete: e.remove, Replace: e.replace})
	background.Go(func() { pods.Run(ctx) })
	// To register with less than all the pods would say that the others have gone.
	for !pods.Live() {
		if retry.Sleep(ctx, 50*time.Millisecond) != nil {
			return
		}
	}
	background.Go(func() { e.reconcile(ctx, pods.Live) })
	for ctx.Err() == nil {
		err := e.session.Run(ctx)
		if errors.Is(err, executor.ErrDismissed) {
			e.Log.Warn("running no more jobs until the agent is restarted", "reason", err)
			return
		} else if err != nil {
			e.Log.Warn("the scheduler has refused this executor; will retry", "error", err)
			_ = retry.Sleep(ctx, 5*time.Second) // The loop looks at ctx.
		}
	}
}

func (e *Executor) edit(ref executor.Ref, change func(*run)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.runs[ref] == nil {
		e.runs[ref] = &run{}
	}
	change(e.runs[ref])
	e.changed.Raise()
}

func (e *Executor) ours(pod sighting) bool {
	return slices.Contains(e.Namespaces, pod.namespace) && pod.name == podName(pod.ref)
}

func (e *Executor) put(pod sighting) {
	if !e.ours(pod) {
		return
	}
	e.edit(pod.ref, func(r *run) {
		if r.pod == nil && r.lease == nil && r.endedAt.IsZero() {
			if !e.session.Adopt(pod.ref) {
				// A create that seemed to fail did not, and the lease has been given up since.
				r.order = &musterv1.Cancellation{Status: report.FailedCanceled, Reason: "its lease has ended"}
			}
		}
		r.lease, r.pod, r.unsure = nil, &pod, false
	})
}

func (e *Executor) remove(pod sighting) {
	if e.ours(pod) {
		e.forget(pod.ref)
	}
}

func (e *Executor) forget(ref executor.Ref) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.runs, ref)
	e.session.Release(ref)
}

func (e *Executor) replace(pods []sighting) {
	e.mu.Lock()
	for _, r := range e.runs {
		// The list may be older than a pod that has just been created.
		r.unsure = r.pod != nil
	}
	e.mu.Unlock()
	for _, pod := range pods {
		e.put(pod)
	}
}

// Start implements executor.Runner.
func (e *Executor) Start(lease *musterv1.Lease) {
	e.edit(executor.RefOf(lease.GetAttempt()), func(r *run) {
		if r.pod == nil {
			r.lease = lease
		}
	})
}

// Stop implements executor.Runner.
func (e *Executor) Stop(order *musterv1.Cancellation) {
	e.edit(executor.RefOf(order.GetAttempt()), func(r *run) { r.order = order })
}

// ReadLog implements executor.Runner, for the pod's first container.
func (e *Executor) ReadLog(ctx context.Context, req *musterv1.LogRequest) (*musterv1.ReadJobLogResponse, error) {
	var pod sighting
	e.mu.Lock()
	if r := e.runs[executor.RefOf(req.GetAttempt())]; r != nil && r.pod != nil {
		pod = *r.pod
	}
	e.mu.Unlock()
	if pod.container == "" {
		return nil, errors.New("its pod has not been created yet, or is no longer kept")
	}
	// Kubernetes has no offsets, so the log is read from its start.
	wanted := min(req.GetOffset()+int64(req.GetMaxBytes()), mostLogBytes)
	log, err := e.Cluster.PodLog(ctx, pod.namespace, pod.name, pod.container, max(1, wanted))
	data := log[min(int64(len(log)), req.GetOffset()):]
	return &musterv1.ReadJobLogResponse{Data: data, Offset: req.GetOffset(), Ended: pod.ended && len(data) < int(req.GetMaxBytes())}, err
}
