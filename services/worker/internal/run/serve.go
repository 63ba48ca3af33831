package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/protobuf/proto"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/health"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/base/version"
	"example.com/muster/services/internal/client/connect"
	"example.com/muster/services/internal/client/executor"
	"example.com/muster/services/internal/client/sender"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/worker/internal/host"
	"example.com/muster/services/worker/internal/logs"
)

// farewellTimeout is how long a stopping worker goes on reporting, once its tasks have had their grace.
const farewellTimeout = 5 * time.Second

// workersUID is what all workers give for a cluster's, so that they can share a backend but no cluster can.
const workersUID = "muster-workers"

type worker struct {
	*options
	log      *slog.Logger
	host     host.Host
	node     *operatorpb.UpdateNodeBody
	reporter *reporter
	runner   *runner
	session  *executor.Client
	// again asks for the node to be reported now.
	again     loop.Signal
	connected atomic.Bool
	// gpuTrouble says what is wrong with the GPUs, or is empty.
	gpuTrouble atomic.Pointer[string]
}

func (o *options) setUp(ctx context.Context) (*worker, error) {
	if o.gateway == "" || o.backend == "" {
		return nil, usage(fmt.Errorf("%s and %s are required", settings.Name("gateway"), settings.Name("backend")))
	}
	w := &worker{options: o, log: o.logs.New(), again: loop.NewSignal()}
	var err error
	if w.host, err = host.Discover(ctx); err != nil {
		return nil, fmt.Errorf("%w; to go on without GPUs, take nvidia-smi off the PATH", err)
	}
	node, badNode := o.describe(w.host)
	user, badUser := o.credential()
	registration, badAppetite := o.appetite.Registration(o.hostname, jobs.Process)
	store := &logs.Store{Dir: filepath.Join(o.dataDir, "logs"), TaskBytes: int64(o.taskLogMiB) << 20, AllBytes: int64(o.allLogsMiB) << 20}
	workDir, badWorkDir := filepath.Abs(o.workDir)
	if err := cmp.Or(badNode, badUser, usage(badAppetite), usage(report.CheckName(settings.Name("backend"), o.backend)),
		badWorkDir, os.MkdirAll(store.Dir, 0o700), os.MkdirAll(workDir, 0o755)); err != nil {
		return nil, err
	}
	registration.Hostname, registration.GpuFractions = o.hostname, true
	w.node, w.reporter = node, &reporter{}
	w.session = &executor.Client{Backend: o.backend, Registration: registration, Log: w.log, OnSession: func(open bool) {
		// The node may have been removed meanwhile.
		if w.connected.Store(open); open {
			w.again.Raise()
		}
	}}
	w.runner = &runner{
		hostname: o.hostname, gpus: w.host.GPUs, user: user, workDir: workDir, grace: o.grace, logs: store,
		log: w.log, reporter: w.reporter, session: w.session, tasks: map[executor.Ref]*task{}, usageChanged: loop.NewSignal(),
	}
	w.session.Runner = w.runner
	return w, nil
}

func (o *options) serve(ctx context.Context) error {
	w, err := o.setUp(ctx)
	if err != nil {
		return err
	}
	o.credentials.Log = w.log
	conn, err := o.credentials.DialGateway(o.gateway, connect.LongLived()...)
	if err != nil {
		return err
	}
	defer conn.Close()
	var checks health.Registry
	stopProbes, err := w.serveProbes(&checks)
	if err != nil {
		return err
	}
	defer stopProbes()
	w.log.Info("starting", "service", "worker", "version", version.Version, "backend", o.backend, "resources", w.node.GetAllocatableFields(), "left_out", w.host.LeftOut)

	body := &operatorpb.InitBody{Name: o.backend, K8SUid: workersUID, Version: version.Version}
	greeting, err := sender.InitBackend(ctx, conn, body, sender.Options{Log: w.log})
	if err != nil {
		return unlessStopped(ctx, err)
	}
	w.reporter.clock.Observe(greeting.GetServerTime())

	// Reports and the session go on while the tasks are being stopped.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	w.reporter.life, w.session.Conn = life, conn
	if w.reporter.stream, err = sender.New(life, conn, o.backend, sender.Options{Log: w.log, RetryRefusals: true, OnBreak: w.again.Raise}); err != nil {
		return usage(err)
	}
	return w.run(ctx, life, end, &checks)
}

func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil //nolint:nilerr // The worker was asked to stop.
	}
	return err
}

func (w *worker) run(ctx, life context.Context, end func(), checks *health.Registry) error {
	var loops, session sync.WaitGroup
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, l := range []loop.Loop{
		{Action: "report the node", Interval: w.reportEvery, Wake: w.again, Pass: w.reportNode},
		{Action: "report usage", Interval: time.Hour, Wake: w.runner.usageChanged, Pass: w.reportUsage},
		{Action: "check the GPUs", Interval: time.Minute, Pass: w.checkGPUs},
		{Action: "prune the logs", Interval: time.Minute, Pass: func(context.Context) (bool, error) { return false, w.runner.logs.Prune() }},
	} {
		loops.Go(func() { l.Run(ctx, w.log, checks) })
	}
	ended := make(chan error, 1)
	session.Go(func() { ended <- w.session.Run(life) })
	var err error
	select {
	case err = <-ended:
	case <-ctx.Done():
	}
	stop()
	loops.Wait()

	defer time.AfterFunc(w.grace+farewellTimeout, end).Stop()
	w.session.StopAll(life, workerStopped)
	w.runner.running.Wait()
	// After a refusal the name may be another worker's.
	if replaced := err != nil && !errors.Is(err, executor.ErrDismissed); !replaced {
		// A delete does not record the node's state, so that it leaves by plan is said first.
		for _, deleted := range []bool{false, true} {
			last := w.describe()
			last.ScalingDown, last.Delete = true, deleted
			w.reporter.deliver(&operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdateNode{UpdateNode: last}})
		}
	}
	end()
	if session.Wait(); errors.Is(err, executor.ErrDismissed) {
		w.log.Info("stopping", "reason", err)
		return nil
	}
	return err
}

func (w *worker) describe() *operatorpb.UpdateNodeBody {
	node := proto.CloneOf(w.node)
	if trouble := w.gpuTrouble.Load(); trouble != nil && *trouble != "" {
		node.Available, node.Conditions = false, append(node.Conditions, "GPUsUnhealthy")
		node.ConditionDetails = []*operatorpb.NodeCondition{{Type: "GPUsUnhealthy", Status: "True", Message: *trouble}}
	}
	return node
}

func (w *worker) reportNode(ctx context.Context) (bool, error) {
	w.runner.usageChanged.Raise()
	return false, w.reporter.send(ctx, &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdateNode{UpdateNode: w.describe()}})
}

func (w *worker) reportUsage(ctx context.Context) (bool, error) {
	return false, w.reporter.send(ctx, &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdateNodeUsage{UpdateNodeUsage: w.runner.usage(w.node)}})
}

// checkGPUs closes the node while a device is missing, since leases name devices by their places.
func (w *worker) checkGPUs(ctx context.Context) (bool, error) {
	if len(w.host.GPUs) == 0 {
		return false, nil
	}
	now, err := host.Discover(ctx)
	trouble := ""
	for _, gpu := range w.host.GPUs {
		if !slices.ContainsFunc(now.GPUs, func(g host.GPU) bool { return g.UUID == gpu.UUID }) {
			trouble = cmp.Or(err, fmt.Errorf("%s is missing", gpu.UUID)).Error()
		}
	}
	if old := w.gpuTrouble.Swap(&trouble); old == nil || *old != trouble {
		w.again.Raise()
	}
	return false, nil
}

func (w *worker) serveProbes(checks *health.Registry) (stop func(), err error) {
	listener, err := net.Listen("tcp", w.httpAddr)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", settings.Name("http-addr"), err)
	}
	checks.Ready("worker", func(context.Context) error {
		if !w.connected.Load() {
			return errors.New("no session with the scheduler")
		}
		return nil
	})
	registry, routes := prometheus.NewRegistry(), http.NewServeMux()
	promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{Name: "muster_worker_tasks", Help: "Tasks that are running or stopping."}, w.runner.count)
	checks.Mount(routes)
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // It ends only with Close.
	return func() { _ = server.Close() }, nil
}
