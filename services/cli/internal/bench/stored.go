package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/storage/database"
)

// sampleSize is how many nodes are polled. Polling them all would take the CPU that is being measured.
const sampleSize = 48

// A reader returns the marks that are stored for nodes, and a time by which they were.
type reader func(ctx context.Context, kind kind, nodes []*node) (map[fleet.NodeKey]string, time.Time, error)

var storedQueries = map[kind]string{
	nodeKind:   `SELECT backend, hostname, labels ->> '` + markLabel + `' FROM nodestate.v1_nodes`,
	usageKind:  `SELECT backend, hostname, usage ->> 'memory' FROM usage.v1_node_usage`,
	resyncKind: `SELECT backend, hostname, (extract(epoch FROM reported_at) * 1000000)::bigint::text FROM nodestate.v1_nodes`,
}

func databaseReader(db *database.DB, query string) reader {
	return func(ctx context.Context, kind kind, nodes []*node) (map[fleet.NodeKey]string, time.Time, error) {
		var (
			key  fleet.NodeKey
			mark string
		)
		// The statement sees the tables as they were when it began.
		began := time.Now()
		marks := map[fleet.NodeKey]string{}
		keys := database.RowsOf(nodes, func(row *database.Row, n *node) {
			row.Text("backend", n.Backend)
			row.Text("hostname", n.Hostname)
		})
		columns := database.Columns{"backend": &key.Backend, "hostname": &key.Hostname, "coalesce(mark, '')": &mark}
		sql := `SELECT {columns} FROM (` + cmp.Or(query, storedQueries[kind]) + `) stored (backend, hostname, mark)
			JOIN {rows} k USING (backend, hostname)`
		err := database.ForEach(ctx, db, columns, sql, keys, func() error {
			marks[key] = mark
			return nil
		})
		return marks, began, err
	}
}

func (t Target) read(ctx context.Context, kind kind, nodes []*node) (map[fleet.NodeKey]string, time.Time, error) {
	requests := map[fleet.NodeKey]bool{}
	for _, n := range nodes {
		if len(nodes) > sampleSize {
			requests[fleet.NodeKey{Backend: n.Backend}] = true
		} else {
			requests[n.NodeKey] = true
		}
	}
	marks := map[fleet.NodeKey]string{}
	for key := range requests {
		stored, err := t.ListNodes(ctx, &musterv1.ListNodesRequest{Backend: key.Backend, Hostname: key.Hostname})
		if err != nil {
			return nil, time.Time{}, err
		}
		for _, n := range stored {
			marks[fleet.NodeKey{Backend: n.GetBackend(), Hostname: n.GetHostname()}] = markOf(kind, n)
		}
	}
	return marks, time.Now(), nil
}

func markOf(kind kind, n *musterv1.Node) string {
	switch kind {
	case usageKind:
		return n.GetUsage()[resources.Memory]
	case resyncKind:
		return strconv.FormatInt(n.GetReportedAt().AsTime().UnixMicro(), 10)
	}
	return n.GetLabels()[markLabel]
}

// await returns a time by which every node was in its final state.
func (read reader) await(ctx context.Context, kind kind, nodes []*node, patience time.Duration) (time.Time, error) {
	var (
		seen       string
		progressed = time.Now()
	)
	// A sample is polled until it is up to date, and then all nodes are read once to make sure.
	polled, whole := sample(nodes), false
	for {
		marks, at, err := read(ctx, kind, polled)
		if err != nil {
			return at, fmt.Errorf("read what is stored: %w", err)
		}
		behind := slices.DeleteFunc(slices.Clone(polled), func(n *node) bool { return marks[n.NodeKey] == n.mark })
		if len(behind) == 0 {
			if whole {
				return at, nil
			}
			polled, whole = nodes, true
			continue
		}
		polled, whole = sample(behind), false
		if now := fmt.Sprint(len(behind), marks[behind[0].NodeKey]); now != seen {
			seen = now
			progressed = time.Now()
		} else if time.Since(progressed) > patience {
			n := behind[0]
			return at, fmt.Errorf("for %v, %s has been stored with the mark %q instead of %q",
				patience, n.NodeKey, marks[n.NodeKey], n.mark)
		}
		if err := retry.Sleep(ctx, 50*time.Millisecond); err != nil {
			return at, err
		}
	}
}

// sample picks the nodes that were sent last, as far as their marks tell.
func sample(nodes []*node) []*node {
	sorted := slices.SortedFunc(slices.Values(nodes), func(a, b *node) int {
		return cmp.Or(cmp.Compare(b.mark, a.mark), cmp.Compare(b.Hostname, a.Hostname))
	})
	return sorted[:min(len(sorted), sampleSize)]
}
