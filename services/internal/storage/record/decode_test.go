package record

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/registry"
)

var received = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func typed(value string) *kgo.Record {
	return &kgo.Record{Key: []byte("b1/n1"), Value: []byte(value), Timestamp: received}
}

func TestDecodeFillsInWhatAPersonLeavesOut(t *testing.T) {
	r, err := DecodeReport(registry.NodesTopic, typed("\ufeff {\"message\": {\"update_node\": {\"hostname\": \"n1\"}}}\r"), time.Minute)
	if err != nil || r.Backend != "b1" || r.Time != received || !r.Restamped {
		t.Errorf("got %+v, %v", r, err)
	}
	r, err = DecodeReport(registry.NodesTopic, typed(`{"received_at": "2099-01-01T00:00:00Z", "message": {"updateNode": {"hostname": "n1"}}}`), time.Minute)
	if err != nil || r.Time != received {
		t.Errorf("a receipt far in the future was believed: %+v, %v", r, err)
	}
}

func TestDecodeNamesTheCause(t *testing.T) {
	for value, want := range map[string]string{
		``:                "no value",
		`garbage`:         "not a Report in protobuf",
		`{"backend": `:    "not a Report in JSON",
		`{"hostname": 1}`: "holds no message",
		`{"message": {}}`: "no body",
		`{"message": {"update_node": {"hostname": "a\u0000"}}}`:     "control character",
		`{"message": {"update_node_usage": {"hostname": "n1"}}}`:    "belongs on the usage topic",
		`{"backend": "a/b", "message": {"logging": {"text": "x"}}}`: "contains a slash",
	} {
		if _, err := DecodeReport(registry.NodesTopic, typed(value), time.Minute); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}

func FuzzDecodeReport(f *testing.F) {
	f.Add([]byte(`{"message": {"update_node": {"hostname": "n1", "label_fields": {"a": "\u0000"}}}}`))
	f.Add([]byte("\x0a\x01b\x1a\x06\x2a\x04\x0a\x02n1"))
	f.Fuzz(func(t *testing.T, value []byte) {
		r, err := DecodeReport(registry.NodesTopic, typed(string(value)), time.Minute)
		if err != nil {
			return
		}
		node := r.Message.GetUpdateNode()
		if report.CheckName("hostname", node.GetHostname()) != nil || r.Time.After(received.Add(2*time.Minute)) {
			t.Errorf("accepted %+v", r)
		}
		for key, text := range node.GetLabelFields() {
			if strings.Contains(key+text, "\x00") {
				t.Errorf("label %q=%q holds a NUL", key, text)
			}
		}
	})
}

func nodeChange() *musterv1.NodeChange {
	return &musterv1.NodeChange{Kind: "added", Revision: 7, Node: &musterv1.NodeState{
		Backend: "b1", Hostname: "n1", Exists: true, Conditions: []string{"Ready"},
		Labels:      map[string]string{"": "", "long": strings.Repeat("é", 200)},
		Allocatable: map[string]string{"cpu": "1"},
		Capacity:    map[string]string{"cpu": "2"},
	}}
}

func TestAConsumedReportHasItsLabels(t *testing.T) {
	sent := &musterv1.Report{Backend: "b1", Content: &musterv1.Report_Message{Message: node("v")}}
	got, err := DecodeReport(registry.NodesTopic, &kgo.Record{Value: marshal(t, Protobuf, sent)}, time.Minute)
	if err != nil || got.Message.GetUpdateNode().GetLabelFields()["k"] != "v" {
		t.Errorf("got %v, %v", got.Message, err)
	}
}

func TestANodeChangeArrivesWholeAndIsLeftAsItWas(t *testing.T) {
	sent := nodeChange()
	wire := marshal(t, Protobuf, sent)
	if !proto.Equal(sent, nodeChange()) {
		t.Errorf("encoding changed it to %v", sent)
	}
	var standard musterv1.NodeChange
	if err := proto.Unmarshal(wire, &standard); err != nil || !proto.Equal(&standard, sent) {
		t.Errorf("the library read %v, %v", &standard, err)
	}
	change, err := DecodeNodeChange(&kgo.Record{Value: wire})
	if err != nil || change.String() != "b1/n1" || change.Kind != fleet.Added || change.Revision != 7 || !change.Exists {
		t.Fatalf("got %+v, %v", change, err)
	}
	if whole, err := change.Whole(); err != nil || !proto.Equal(whole, sent) {
		t.Errorf("in full it is %v, %v", whole, err)
	}
}

func TestDamageInsideAMapIsFoundWhenTheMapIsRead(t *testing.T) {
	damaged := nodeChange()
	label := protowire.AppendTag(nil, labelsField, protowire.BytesType)
	damaged.GetNode().ProtoReflect().SetUnknown(protowire.AppendBytes(label, []byte{0xff}))
	change, err := DecodeNodeChange(&kgo.Record{Value: marshal(t, Protobuf, damaged)})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := change.Whole(); !errors.Is(err, ErrUnreadable) {
		t.Errorf("got %v", err)
	}
}

func TestTheZeroTimeNeverPassesForATime(t *testing.T) {
	const zero = `"0001-01-01T00:00:00.000000001Z"`
	r, err := DecodeReport(registry.NodesTopic, typed(`{"received_at": `+zero+`, "message": {"updateNode": {"hostname": "n1"}}}`), time.Minute)
	if err != nil || !r.Received.Equal(received.Truncate(time.Microsecond)) {
		t.Errorf("a report was received at %v, %v", r.Received, err)
	}
	if _, err := DecodeNodeChange(typed(`{"node": {"backend": "b1", "hostname": "n1"}, "removal": {"time": ` + zero + `}}`)); err == nil {
		t.Error("a removal at that time was accepted")
	}
	if _, err := DecodeTaskChange(typed(`{"task": {"backend": "b1", "task_uuid": "t", "started_at": ` + zero + `}}`)); err == nil {
		t.Error("a task that started then was accepted")
	}
}
