package record

import (
	"bytes"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/safetext"
)

func node(label string) *operatorpb.ListenerMessage {
	return &operatorpb.ListenerMessage{Uuid: "u", Body: &operatorpb.ListenerMessage_UpdateNode{UpdateNode: &operatorpb.UpdateNodeBody{
		Hostname: "n1", Available: true, LabelFields: map[string]string{"k": label}, Taints: []*operatorpb.Taint{{Key: "t"}},
	}}}
}

func marshal(t testing.TB, e Encoding, m proto.Message) []byte {
	value, err := e.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func TestDecodeCleansText(t *testing.T) {
	// The cleaned text is longer, which takes its length past one byte.
	padding := strings.Repeat("x", 123)
	wire := bytes.Replace(marshal(t, Protobuf, node(padding+"\x00-?")), []byte("?"), []byte{0xff}, 1)
	var got operatorpb.ListenerMessage
	if err := Decode(wire, &got); err != nil || !proto.Equal(&got, node(padding+safetext.Replacement+"-"+safetext.Replacement)) {
		t.Errorf("got %v, %v", &got, err)
	}
}

func TestDecodeWithoutMapsKeepsTheRest(t *testing.T) {
	var got operatorpb.ListenerMessage
	want := node("v")
	err := decode(marshal(t, Protobuf, want), &got, withoutMaps)
	want.GetUpdateNode().LabelFields = nil
	if err != nil || !proto.Equal(&got, want) {
		t.Errorf("got %v, %v", &got, err)
	}
}

func TestBothEncodingsAreReadWithOrWithoutAHeader(t *testing.T) {
	// In protobuf, this backend's tag and length are a newline and an opening brace.
	want := &musterv1.Report{Backend: strings.Repeat("b", '{'), Content: &musterv1.Report_Message{Message: node("two\nlines")}}
	for _, e := range []Encoding{Protobuf, JSON} {
		value := marshal(t, e, want)
		if e == JSON && bytes.Contains(value, []byte("\n")) {
			t.Errorf("JSON is not on one line: %s", value)
		}
		for _, headers := range [][]kgo.RecordHeader{e.Headers(), nil} {
			var got musterv1.Report
			if err := Unmarshal(&kgo.Record{Value: value, Headers: headers}, &got); err != nil || !proto.Equal(&got, want) {
				t.Errorf("%s with headers %v: got %v, %v", e, headers, &got, err)
			}
		}
	}
}

// Whatever the standard decoder reads, and that needs no cleaning, must mean the same to ours.
func FuzzDecode(f *testing.F) {
	usage := &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdateNodeUsage{UpdateNodeUsage: &operatorpb.UpdateNodeUsageBody{
		UsageFields: map[string]string{"cpu": "1", "": ""},
	}}}
	other := &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_UpdateNode{UpdateNode: &operatorpb.UpdateNodeBody{
		LabelFields: map[string]string{"other": "w"},
	}}}
	// Messages in a row are merged, or replace one another.
	for _, pieces := range [][]proto.Message{{node("v")}, {node("v"), other}, {node("v"), usage}, {node("v"), usage, other}} {
		var wire []byte
		for _, piece := range pieces {
			wire = append(wire, marshal(f, Protobuf, piece)...)
		}
		f.Add(wire)
	}
	// A label may be repeated, and other fields may come between, even of the wrong type.
	body := protowire.AppendVarint(protowire.AppendTag(nil, 6, protowire.VarintType), 300)
	for _, label := range [][2]string{{"b", "1"}, {"", ""}, {"aa", strings.Repeat("\x00x", 100)}, {"a", "2"}, {"b", "3"}} {
		body = append(appendEntry(body, 6, label[0], label[1]), marshal(f, Protobuf, &operatorpb.UpdateNodeBody{AllocatableFields: map[string]string{"cpu": "1"}})...)
		f.Add(protowire.AppendBytes(protowire.AppendTag(nil, 5, protowire.BytesType), body))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var ours, standard operatorpb.ListenerMessage
		err := Decode(wire, &ours)
		if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(wire, &standard) != nil {
			return
		}
		if text := marshal(t, JSON, &standard); err != nil || (!bytes.Contains(text, []byte(`\u0000`)) && !bytes.Equal(text, marshal(t, JSON, &ours))) {
			t.Errorf("got %v, %v; want %v", &ours, err, &standard)
		}
	})
}
