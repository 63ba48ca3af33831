// Package nodestatetest runs node-state's subjects on real PostgreSQL, without Kafka.
package nodestatetest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/nodestate/internal/nodes"
	"example.com/muster/services/nodestate/internal/nodes/rule"
	"example.com/muster/services/nodestate/internal/schema"
	"example.com/muster/services/nodestate/internal/server"
)

// Tables are node-state's. Reports that are sent to them are applied as the consumer applies them.
type Tables struct {
	*ownertest.Tables
	Nodes *nodes.Server
}

// New returns empty tables.
func New(t *testing.T) *Tables {
	t.Helper()
	n := &nodes.Server{
		Log:     slog.New(slog.DiscardHandler),
		Guard:   rule.Guard{Percent: 55, Count: 10, AgreeAfter: 5 * time.Minute},
		CatchUp: CatchUp,
	}
	tables := ownertest.New(t, "nodestate", schema.Migrations(), server.ApplyFunc(n))
	n.Outbox = tables.Outbox
	return &Tables{Tables: tables, Nodes: n}
}

// CatchUp has nothing to wait for, since tests write their reports themselves.
func CatchUp(context.Context) error { return nil }

// Report is a report of a node at the given second.
func Report(backend string, at int, body *operatorpb.UpdateNodeBody) report.Report {
	return ownertest.Report(backend, at, &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdateNode{UpdateNode: body}})
}

// Update reports an available node, whose label v has the given value.
func Update(backend string, at int, hostname, label string) report.Report {
	body := &operatorpb.UpdateNodeBody{Hostname: hostname, Available: true, LabelFields: map[string]string{"v": label}}
	return Report(backend, at, body)
}

// Delete reports that a node is gone.
func Delete(backend string, at int, hostname string) report.Report {
	return Report(backend, at, &operatorpb.UpdateNodeBody{Hostname: hostname, Available: true, Delete: true})
}
