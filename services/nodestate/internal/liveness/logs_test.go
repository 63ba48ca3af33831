package liveness_test

import (
	"strings"
	"testing"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/nodestatetest"
)

func TestOnlyTheNewestLogsAreKept(t *testing.T) {
	const kept, longest = 1000, 8 << 10
	tables := nodestatetest.New(t)
	log := func(at int) report.Report {
		text := strings.Repeat("x", longest+at%2)
		return ownertest.Report("b", at, &operatorpb.ListenerMessage{
			Timestamp: ownertest.At(at).String(),
			Body:      &operatorpb.ListenerMessage_Logging{Logging: &operatorpb.LoggingBody{Text: text}},
		})
	}
	var logs []report.Report
	for at := range kept {
		logs = append(logs, log(at))
	}
	for oldest, batch := range [][]report.Report{logs, {log(kept)}} {
		tables.Send(t, batch...)
		got := make([]int, 4)
		columns := database.Columns{
			"count(*)": &got[0],
			"extract(epoch FROM min(logged_at) - $1)::int": &got[1],
			"max(octet_length(text))":                      &got[2],
			"count(*) FILTER (WHERE text LIKE '%…')":       &got[3],
		}
		ownertest.Must(t, database.One(t.Context(), tables.DB, columns, `SELECT {columns} FROM nodestate.v1_agent_logs`, ownertest.At(0)))
		ownertest.Expect(t, "count, oldest, longest and cut", []int{kept, oldest, longest, kept / 2}, got)
	}
}
