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
	corev1 "k8s.io/api/core/v1"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/agent/internal/describe"
	"example.com/muster/services/agent/internal/kubeapi"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/client/executor"
	"example.com/muster/services/internal/model/report"
)

const (
	// maxLogBytes is above what a kubelet keeps of one container by default.
	maxLogBytes = 64 << 20
	// refusalPause is fixed and long, unlike the waits of package retry. A refusal may mean that another
	// agent has taken over the session, and this one must not take it straight back.
	refusalPause = 5 * time.Second
)

// Settings are the executor's flags.
type Settings struct {
	Namespaces               []string
	NodeLabel, PriorityClass string
	BindWithin, KeepPods     time.Duration
	Limits                   executor.Limits
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	flags.StringSliceVar(&s.Namespaces, "job-namespaces", nil,
		"run Muster's jobs as pods in these namespaces; needs the rights to create, patch and delete pods there")
	flags.StringVar(&s.NodeLabel, "job-node-label", corev1.LabelHostname,
		"node label by which a job's pod is pinned; each node needs a value of its own")
	flags.StringVar(&s.PriorityClass, "job-priority-class", "", "priority class to give every job's pod")
	settings.Duration(flags, &s.BindWithin, "job-bind-within", 2*time.Minute,
		"how long kube-scheduler has to place a pod before its lease is given back")
	settings.Duration(flags, &s.KeepPods, "job-keep-pods", time.Hour, "how long a finished pod is kept, for its log")
	s.Limits.Bind(flags)
}

// An Executor serves a cluster for one term of the agent's leadership.
type Executor struct {
	Settings
	Cluster *kubeapi.Client
	Log     *slog.Logger

	session *executor.Client
	changed loop.Signal
	mu      sync.Mutex
	tasks   map[executor.Ref]*task
}

// A task is a lease, a pod, or both. The Executor's lock guards it.
type task struct {
	// lease is nil once there has been a pod.
	lease *musterv1.Lease
	// pod has only its names until the mirror has shown it.
	pod          *podState
	cancellation *musterv1.Cancellation
	// unlisted says that the mirror's last list lacked the pod, so the API server must be asked about it.
	unlisted bool
	// deleted and expired say that the executor has made those calls for the pod.
	deleted, expired bool
	// tries counts the failures to create the pod.
	tries int
	// endedAt is when the lease was released.
	endedAt time.Time
}

// Run returns when ctx ends, or the executor has been dismissed. Pods outlive it unless it has.
func (e *Executor) Run(ctx context.Context, conn grpc.ClientConnInterface, backend string, registration *musterv1.Registration) {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	e.tasks = map[executor.Ref]*task{}
	e.changed = loop.NewSignal()
	e.session = &executor.Client{Conn: conn, Backend: backend, Registration: registration, Runner: e, Log: e.Log}
	pods := kubeapi.MirrorLabelledPods(e.Cluster, e.Log, describe.TaskLabel, trimPod,
		kubeapi.Sink[podState]{Put: e.put, Delete: e.remove, Replace: e.replace})
	background.Go(func() { pods.Run(ctx) })
	// The scheduler takes any lease that the registration omits for gone, so all the pods must be known first.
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
		}
		if err != nil {
			e.Log.Warn("the scheduler has refused this executor; will retry", "error", err)
			_ = retry.Sleep(ctx, refusalPause) // The loop looks at ctx.
		}
	}
}

func (e *Executor) upsert(ref executor.Ref, change func(*task)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.tasks[ref] == nil {
		e.tasks[ref] = &task{}
	}
	change(e.tasks[ref])
	e.changed.Raise()
}

func (e *Executor) ours(pod podState) bool {
	return slices.Contains(e.Namespaces, pod.namespace) && pod.name == podName(pod.ref)
}

func (e *Executor) put(pod podState) {
	if !e.ours(pod) {
		return
	}
	e.upsert(pod.ref, func(t *task) {
		if t.pod == nil && t.lease == nil && t.endedAt.IsZero() {
			adopted := e.session.Adopt(pod.ref)
			if !adopted {
				// The call that created the pod seemed to fail, and the lease has been given up since.
				t.cancellation = &musterv1.Cancellation{Status: report.FailedCanceled, Reason: "its lease has ended"}
			}
		}
		t.lease = nil
		t.pod = &pod
		t.unlisted = false
	})
}

func (e *Executor) remove(pod podState) {
	if e.ours(pod) {
		e.forget(pod.ref)
	}
}

func (e *Executor) forget(ref executor.Ref) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.tasks, ref)
	e.session.Release(ref)
}

func (e *Executor) replace(pods []podState) {
	e.mu.Lock()
	for _, t := range e.tasks {
		// The list may be older than a pod that has just been created.
		t.unlisted = t.pod != nil
	}
	e.mu.Unlock()
	for _, pod := range pods {
		e.put(pod)
	}
}

// Start implements executor.Runner.
func (e *Executor) Start(lease *musterv1.Lease) {
	e.upsert(executor.RefOf(lease.GetAttempt()), func(t *task) {
		if t.pod == nil {
			t.lease = lease
		}
	})
}

// Stop implements executor.Runner.
func (e *Executor) Stop(cancellation *musterv1.Cancellation, _ string) {
	e.upsert(executor.RefOf(cancellation.GetAttempt()), func(t *task) { t.cancellation = cancellation })
}

// ReadLog implements executor.Runner, for the pod's first container.
func (e *Executor) ReadLog(ctx context.Context, req *musterv1.LogRequest) (*musterv1.ReadJobLogResponse, error) {
	var pod podState
	e.mu.Lock()
	if t := e.tasks[executor.RefOf(req.GetAttempt())]; t != nil && t.pod != nil {
		pod = *t.pod
	}
	e.mu.Unlock()
	if pod.container == "" {
		return nil, errors.New("its pod has not been created yet, or is no longer kept")
	}
	// Kubernetes has no offsets, so the log is read from its start.
	wanted := min(req.GetOffset()+int64(req.GetMaxBytes()), maxLogBytes)
	log, err := e.Cluster.PodLog(ctx, pod.namespace, pod.name, pod.container, max(1, wanted))
	data := log[min(int64(len(log)), req.GetOffset()):]
	ended := pod.ended && len(data) < int(req.GetMaxBytes())
	return &musterv1.ReadJobLogResponse{Data: data, Offset: req.GetOffset(), Ended: ended}, err
}
