package deadletters

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/server/inspect"
	"example.com/muster/services/internal/storage/kafkatest"
	"example.com/muster/services/registry"
)

func TestADeadDeviceChangeIsNotTakenForAReport(t *testing.T) {
	l := letter{DeadLetter: &musterv1.DeadLetter{Origin: &musterv1.RecordOrigin{Topic: "muster.device-changes"}}}
	if _, err := l.report(); err == nil || !strings.Contains(err.Error(), "it is a device-change, not a report") {
		t.Errorf("got %v", err)
	}
}

func TestOtherJSONIsNotTakenForAnEmptyReport(t *testing.T) {
	l := letter{DeadLetter: &musterv1.DeadLetter{Value: []byte(`{"type": "resource", "body": {"hostname": 7}}`)}}
	if _, err := l.report(); err == nil || !strings.Contains(err.Error(), "none of the fields of a report") {
		t.Errorf("got %v", err)
	}
}

func TestAListHasTheNewestAndCountsAll(t *testing.T) {
	broker := kafkatest.New(t)
	for i, name := range strings.Split("abcdefg", "") {
		service := []string{"usage", "gateway", "gateway"}[i%3]
		broker.Write(t, registry.DeadLettersTopic, int32(i%2),
			&musterv1.DeadLetter{Reason: name, Service: service, Time: timestamppb.New(time.Unix(int64(i), 0))})
	}
	in, err := inspect.Connect(t.Context(), broker.Kafka)
	if err != nil {
		t.Fatal(err)
	}
	defer in.Close()
	for _, c := range []struct {
		req     *musterv1.ListRecentDeadLettersRequest
		reasons string
		total   int64
	}{
		{&musterv1.ListRecentDeadLettersRequest{}, "gfedcba", 7},
		{&musterv1.ListRecentDeadLettersRequest{Limit: 2}, "gf", 7},
		{&musterv1.ListRecentDeadLettersRequest{Limit: 1, Service: "gateway"}, "f", 4},
		{&musterv1.ListRecentDeadLettersRequest{Backend: "elsewhere"}, "", 0},
	} {
		resp, err := List(t.Context(), in, c.req)
		var reasons string
		for _, l := range resp.GetDeadLetters() {
			reasons += l.GetReason()
		}
		if err != nil || reasons != c.reasons || resp.GetTotal() != c.total {
			t.Errorf("%v gave %q of %d, %v", c.req, reasons, resp.GetTotal(), err)
		}
	}
}
