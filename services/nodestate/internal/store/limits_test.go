package store_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/inventory"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/ownertest"
)

func TestAnInventoryIsJudgedOnlyUpToItsLimit(t *testing.T) {
	tables := newTables(t)
	var judged []int
	judge := inventory.Reconciler{
		Outbox: tables.Outbox, Log: slog.New(slog.DiscardHandler), CatchUp: func(context.Context) error { return nil },
		Apply: func(_ context.Context, _ *outbox.Tx, inv inventory.Inventory) error {
			judged = append(judged, len(inv.Entries))
			return nil
		},
	}
	for over := range 2 {
		tables.Send(t, ownertest.Report("b", over, &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_NodeInventory{
			NodeInventory: &operatorpb.NodeInventoryBody{Hostnames: slices.Repeat([]string{"n"}, inventory.MaxEntries+over)},
		}}))
	}
	for _, want := range []bool{true, false} {
		found, err := judge.Pass(t.Context())
		ownertest.Must(t, err)
		ownertest.Expect(t, "inventories were waiting", want, found)
	}
	ownertest.Expect(t, "sizes judged", []int{inventory.MaxEntries}, judged)
}

func TestOnlyTheNewestLogsAreKept(t *testing.T) {
	const kept, longest = 1000, 8 << 10
	tables := newTables(t)
	log := func(at int) report.Report {
		text := strings.Repeat("x", longest+at%2)
		return ownertest.Report("b", at, &operatorpb.ListenerMessage{
			Timestamp: ownertest.At(at).String(), Body: &operatorpb.ListenerMessage_Logging{Logging: &operatorpb.LoggingBody{Text: text}},
		})
	}
	var logs []report.Report
	for at := range kept {
		logs = append(logs, log(at))
	}
	for oldest, batch := range [][]report.Report{logs, {log(kept)}} {
		tables.Send(t, batch...)
		got := make([]int, 4)
		ownertest.Must(t, tables.DB.QueryRow(t.Context(), `
			SELECT count(*), extract(epoch FROM min(logged_at) - $1)::int, max(octet_length(text)), count(*) FILTER (WHERE text LIKE '%…')
			FROM nodestate.v1_agent_logs`, ownertest.At(0)).Scan(&got[0], &got[1], &got[2], &got[3]))
		ownertest.Expect(t, "count, oldest, longest and cut", []int{kept, oldest, longest, kept / 2}, got)
	}
}
