package store

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/client/sender"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/record"
)

// InboxRowsPerRead keeps a backlog from holding up a round.
const InboxRowsPerRead = 8

// SetAside puts in the inbox what the leader needs of a batch, and says whether that was anything.
func SetAside(ctx context.Context, q database.Querier, batch consume.Batch) (bool, error) {
	var (
		columns = [3][][]byte{{}, {}, {}}
		failure error
	)
	add := func(column int, m proto.Message) {
		encoded, err := proto.Marshal(m)
		columns[column], failure = append(columns[column], encoded), cmp.Or(failure, err)
	}
	for _, brief := range batch.NodeChanges {
		change, err := brief.Whole()
		if err != nil {
			return false, err
		}
		add(0, change)
	}
	for _, r := range batch.Reports {
		usage := r.Message.GetUpdateNodeUsage()
		usage.NonWorkflowUsageFields, usage.Occupants = nil, nil
		add(1, &musterv1.Report{Backend: r.Backend, ReceivedAt: timestamppb.New(r.Received), Content: &musterv1.Report_Message{
			Message: &operatorpb.ListenerMessage{Timestamp: sender.Timestamp(r.Time), Body: r.Message.GetBody()},
		}})
	}
	for _, change := range batch.TaskChanges {
		t := change.GetTask()
		if _, _, ours := jobs.OfTask(t.GetTaskUuid()); ours {
			add(2, &musterv1.Task{
				Backend: t.GetBackend(), TaskUuid: t.GetTaskUuid(), RetryId: t.GetRetryId(), Status: t.GetStatus(), ExitCode: t.ExitCode,
				Message: t.GetMessage(), Cause: t.GetCause(), FailureClass: t.GetFailureClass(), FinishedAt: t.GetFinishedAt(),
			})
		}
	}
	if failure != nil || len(slices.Concat(columns[:]...)) == 0 {
		return false, failure
	}
	_, err := q.Exec(ctx, `INSERT INTO scheduler.inbox (node_changes, reports, tasks) VALUES ($1, $2, $3)`, columns[0], columns[1], columns[2])
	return true, err
}

// News is some of the inbox.
type News struct {
	IDs         []int64
	NodeChanges []*musterv1.NodeChange
	Usage       []report.Report
	Tasks       []*musterv1.Task
}

func decodeAll[M any, P interface {
	*M
	proto.Message
}](into *[]P, encoded [][]byte) error {
	for _, wire := range encoded {
		m := P(new(M))
		if err := record.Decode(wire, m); err != nil {
			return err
		}
		*into = append(*into, m)
	}
	return nil
}

// ReadInbox returns the oldest rows. Save deletes them.
func ReadInbox(ctx context.Context, q database.Querier) (news News, err error) {
	var (
		id      int64
		columns [3][][]byte
		reports []*musterv1.Report
	)
	err = database.Each(ctx, q, `SELECT id, node_changes, reports, tasks FROM scheduler.inbox ORDER BY id LIMIT $1`,
		[]any{InboxRowsPerRead}, []any{&id, &columns[0], &columns[1], &columns[2]}, func() error {
			news.IDs = append(news.IDs, id)
			return cmp.Or(decodeAll(&news.NodeChanges, columns[0]), decodeAll(&reports, columns[1]), decodeAll(&news.Tasks, columns[2]))
		})
	for _, r := range reports {
		at, _ := report.ParseTime(r.GetMessage().GetTimestamp()) // SetAside wrote it.
		news.Usage = append(news.Usage, report.Report{Backend: r.GetBackend(), Stamp: report.Stamp{Time: at, Received: r.GetReceivedAt().AsTime()}, Message: r.GetMessage()})
	}
	return news, err
}
