package trial

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/command"
	"example.com/muster/services/internal/connect"
	"example.com/muster/services/internal/kafka"
	"example.com/muster/services/internal/record"
	"example.com/muster/services/internal/report"
	"example.com/muster/services/internal/simulate"
	"example.com/muster/services/worker"
)

// runDemo plays a simulated fleet, and tells what Muster makes of it by reading the output topics
// as any other program would.
func (t *trial) runDemo(ctx context.Context, out io.Writer) error {
	cluster := t.process.Kafka
	cluster.Log = t.process.Log
	changes, err := cluster.NewClient(
		kgo.ConsumeTopics(cluster.Names(kafka.NodeChanges, kafka.TaskChanges)...),
		kgo.ConsumeResetOffset(kgo.NewOffset().AfterMilli(time.Now().UnixMilli())))
	if err != nil {
		return err
	}
	defer changes.Close()
	conn, err := (&connect.Options{TokenFile: t.process.Security.TokenFile}).DialGateway(t.gatewayAddr(), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()

	if err := t.applyDemoPools(ctx); err != nil && ctx.Err() == nil {
		t.process.Log.Warn("the demo has no pools", "error", err)
	}
	fleet := simulate.Demo()
	n := narrator{out: out, cluster: &cluster, removed: map[record.NodeKey]bool{}}
	n.say("%d simulated nodes in %d clusters are reporting in", fleet.Nodes, fleet.Backends)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return simulate.Run(ctx, conn, fleet, t.process.Log) })
	group.Go(func() error { return t.runWorker(ctx) })
	group.Go(func() error { return t.applyDemoApp(ctx) })
	for ctx.Err() == nil {
		changes.PollFetches(ctx).EachRecord(n.tell)
	}
	return group.Wait()
}

// runWorker gives the demo one real node. The simulated ones run nothing.
func (t *trial) runWorker(ctx context.Context) error {
	cmd := worker.Command()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs([]string{
		"--gateway", t.gatewayAddr(), "--backend", "local", "--hostname", "this-host", "--token-file", t.process.Security.TokenFile,
		"--data-dir", filepath.Join(t.dataDir, "worker"), "--http-addr", anyPort, "--stop-grace", "2s", "--log-format", "text", "--log-level", "error",
	})
	if err := cmd.ExecuteContext(ctx); err != nil {
		t.process.Log.Warn("the demo has no worker, so jobs will only wait", "error", err)
	}
	return nil
}

type narrator struct {
	out     io.Writer
	cluster *kafka.Cluster
	removed map[record.NodeKey]bool
}

func (n *narrator) say(format string, args ...any) {
	fmt.Fprintln(n.out, time.Now().Format(time.TimeOnly), command.Printable(fmt.Sprintf(format, args...)))
}

func (n *narrator) tell(r *kgo.Record) {
	if n.cluster.Topic(r.Topic) == kafka.NodeChanges {
		if change, err := report.DecodeNodeChange(r, record.WithoutMaps); err == nil {
			n.tellNode(change)
		}
		return
	}
	var change musterv1.TaskChange
	if record.Unmarshal(r, &change, record.WithoutMaps) != nil || change.GetKind() != "status" {
		return
	}
	// A pod that vanished belongs to an earlier run's fleet.
	if task := change.GetTask(); task.GetCause() != "reported" && task.GetCause() != "pod_vanished" {
		n.say("  task %.8s#%d on %s failed with it: %s, exit code %d",
			task.GetTaskUuid(), task.GetRetryId(), task.GetNode(), task.GetStatus(), task.GetExitCode())
	}
}

func (n *narrator) tellNode(change *musterv1.NodeChange) {
	switch key := report.KeyOf(change); {
	case key.Backend == "local":
	case change.GetRemoval() != nil:
		n.removed[key] = true
		n.say("node %s is gone", key)
	case n.removed[key] && change.GetNode().GetExists():
		delete(n.removed, key)
		n.say("node %s is back", key)
	}
}
