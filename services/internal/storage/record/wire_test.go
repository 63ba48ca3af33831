package record

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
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
	if err := Decode(wire, &got, Whole); err != nil || !proto.Equal(&got, node(padding+Replacement+"-"+Replacement)) {
		t.Errorf("got %v, %v", &got, err)
	}
}

func TestDecodeWithoutMapsKeepsTheRest(t *testing.T) {
	var got operatorpb.ListenerMessage
	want := node("v")
	err := Decode(marshal(t, Protobuf, want), &got, WithoutMaps)
	if want.GetUpdateNode().LabelFields = nil; err != nil || !proto.Equal(&got, want) {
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
			if err := Unmarshal(&kgo.Record{Value: value, Headers: headers}, &got, Whole); err != nil || !proto.Equal(&got, want) {
				t.Errorf("%s with headers %v: got %v, %v", e, headers, &got, err)
			}
		}
	}
}

func TestShortenKeepsWholeCharacters(t *testing.T) {
	for text, want := range map[string]string{"123456": "123456", "1234567": "123…", "12ééé": "12…"} {
		if got := Shorten(text, 6); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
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
	for _, label := range []Pair{{"b", "1"}, {"", ""}, {"aa", strings.Repeat("\x00x", 100)}, {"a", "2"}, {"b", "3"}} {
		body = append(appendEntry(body, 6, label.Key, label.Value), marshal(f, Protobuf, &operatorpb.UpdateNodeBody{AllocatableFields: map[string]string{"cpu": "1"}})...)
		f.Add(protowire.AppendBytes(protowire.AppendTag(nil, 5, protowire.BytesType), body))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var ours, standard operatorpb.ListenerMessage
		err := Decode(wire, &ours, Whole)
		if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(wire, &standard) != nil {
			return
		}
		if text := marshal(t, JSON, &standard); err != nil || (!bytes.Contains(text, []byte(`\u0000`)) && !bytes.Equal(text, marshal(t, JSON, &ours))) {
			t.Errorf("got %v, %v; want %v", &ours, err, &standard)
		}
		var encoded operatorpb.ListenerMessage
		err = Decode(wire, &encoded, LabelsEncoded)
		if got, want := LabelsOf(encoded.GetUpdateNode()), PairsOf(ours.GetUpdateNode().GetLabelFields()); err != nil || !slices.Equal(got, want) {
			t.Errorf("the labels are %q, %v; want %q", got, err, want)
		}
	})
}
