package bench

import (
	"context"
	"fmt"
	"io"
	"os"
	"text/tabwriter"
	"time"

	"google.golang.org/grpc"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/version"
	"example.com/muster/services/internal/client/sender"
	"example.com/muster/services/internal/storage/database"
)

// mostConnections is as many as there are streams by default. More streams share them.
const mostConnections = 8

type result struct {
	Kind            kind         `json:"kind"`
	Messages        int          `json:"messages"`
	AckedPerSecond  float64      `json:"acked_per_second"`
	StoredPerSecond float64      `json:"stored_per_second,omitempty"`
	AckP50          float64      `json:"ack_p50_ms"`
	AckP95          float64      `json:"ack_p95_ms"`
	AckP99          float64      `json:"ack_p99_ms"`
	Processes       []processUse `json:"processes,omitempty"`
}

func (c *config) run(ctx context.Context, target Target) (*result, error) {
	conns := make([]*grpc.ClientConn, min(c.streams, mostConnections))
	for i := range conns {
		conn, err := target.Dial(ctx)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		conns[i] = conn
	}
	read := reader(target.read)
	if c.postgresURL != "" {
		db, err := database.Open(ctx, database.Config{URL: c.postgresURL}, "bench", "")
		if err != nil {
			return nil, err
		}
		defer db.Close()
		read = databaseReader(db, c.storedQuery)
	}
	fleet := newFleet(c)
	readsBack := !c.acksOnly && storedQueries[c.kind] != ""
	if !c.acksOnly {
		if err := c.prepare(ctx, conns, fleet, read); err != nil {
			return nil, err
		}
	}

	if len(c.watch) > 0 {
		c.watch["bench"] = os.Getpid()
	}
	finish, err := watchProcesses(ctx, c.watch)
	if err != nil {
		return nil, err
	}
	r := &result{Kind: c.kind, Messages: c.messages}
	defer func() { r.Processes = finish() }()
	began := time.Now()
	waits, err := c.send(ctx, conns, fleet, c.kind, c.messages, c.rate)
	if err != nil {
		return nil, err
	}
	r.AckedPerSecond = float64(c.messages) / time.Since(began).Seconds()
	percentile := func(p int) float64 { return float64(waits[(len(waits)-1)*p/100].Microseconds()) / 1000 }
	r.AckP50, r.AckP95, r.AckP99 = percentile(50), percentile(95), percentile(99)
	if readsBack {
		stored, err := read.await(ctx, c.kind, marked(fleet), c.patience)
		if err != nil {
			return nil, err
		}
		r.StoredPerSecond = float64(c.messages) / stored.Sub(began).Seconds()
	}
	return r, nil
}

// prepare makes the backends and nodes exist, so that what is timed is updates.
func (c *config) prepare(ctx context.Context, conns []*grpc.ClientConn, fleet [][]*node, read reader) error {
	for _, nodes := range fleet[:c.backends] {
		body := &operatorpb.InitBody{Name: nodes[0].Backend, K8SUid: nodes[0].Backend, K8SNamespace: "bench", Version: version.Version}
		if _, err := sender.InitBackend(ctx, conns[0], body, sender.Options{AckTimeout: c.patience}); err != nil {
			return err
		}
	}
	rounds := []kind{c.kind}
	switch {
	case c.kind != nodeKind && c.kind != resyncKind && c.storedQuery == "":
		rounds = []kind{nodeKind, usageKind}
	case c.kind == taskKind || c.kind == mixedKind:
		rounds = []kind{nodeKind}
	}
	for _, kind := range rounds {
		if _, err := c.send(ctx, conns, fleet, kind, c.nodes, 0); err != nil {
			return err
		}
		if _, err := read.await(ctx, kind, marked(fleet), c.patience); err != nil {
			return err
		}
	}
	return nil
}

func (r *result) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Messages\t%d of the kind %s\nAcked\t%.0f a second\n", r.Messages, r.Kind, r.AckedPerSecond)
	if r.StoredPerSecond > 0 {
		fmt.Fprintf(table, "Stored\t%.0f a second\n", r.StoredPerSecond)
	}
	fmt.Fprintf(table, "Wait for an ack\tp50 %.1f ms, p95 %.1f ms, p99 %.1f ms\n", r.AckP50, r.AckP95, r.AckP99)
	for _, p := range r.Processes {
		perMessage := 1e6 * p.CPUSeconds / float64(r.Messages)
		fmt.Fprintf(table, "%s\t%.1f s of CPU (%.1f µs a message), %d MiB at most\n", p.Name, p.CPUSeconds,
			perMessage, p.PeakBytes>>20)
	}
	return table.Flush()
}
