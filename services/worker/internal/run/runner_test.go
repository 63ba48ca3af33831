package run

import (
	"log/slog"
	"testing"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/client/executor"
	"example.com/muster/services/internal/client/sender"
	"example.com/muster/services/internal/client/sender/sendertest"
	"example.com/muster/services/internal/model/report"
)

func TestTheReasonForAStopDoesNotDependOnItsText(t *testing.T) {
	gateway := &sendertest.Gateway{}
	stream, err := sender.New(t.Context(), gateway.Dial(t), "lab", sender.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()
	r := &runner{
		log:          slog.New(slog.DiscardHandler),
		reporter:     &reporter{lifetime: t.Context(), stream: stream},
		session:      &executor.Client{},
		tasks:        map[executor.Ref]*task{},
		usageChanged: loop.NewSignal(),
	}
	r.session.Runner = r
	const text = "its worker was stopped"
	r.Stop(&musterv1.Cancellation{
		Attempt: executor.Ref{TaskUUID: "cancelled"}.Proto(),
		Status:  report.FailedCanceled,
		Reason:  text,
	}, "")
	r.running.Wait()
	r.session.Adopt(executor.Ref{TaskUUID: "held"})
	r.session.StopAll(t.Context(), report.WorkerStopped, text)
	r.running.Wait()

	want := []taskStatus{
		{status: report.FailedCanceled, exitCode: noExitCode, message: text},
		{status: report.FailedBackendError, exitCode: noExitCode, reason: report.WorkerStopped, message: text},
	}
	acked := gateway.Acked("lab")
	if len(acked) != len(want) {
		t.Fatalf("the gateway has %v", acked)
	}
	for i, m := range acked {
		pod := m.GetUpdatePod()
		got := taskStatus{pod.GetStatus(), pod.GetExitCode(), pod.GetReason(), pod.GetMessage()}
		if got != want[i] {
			t.Errorf("%s was reported as %+v, want %+v", pod.GetTaskUuid(), got, want[i])
		}
	}
}
