package record

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
)

// Setting a node's maps aside must change neither what is read, nor what is refused, nor what is written.
func FuzzJSON(f *testing.F) {
	for _, labels := range []string{
		`{}`, `null`, `{"a":"b","":""}`, ` { "a" : "b" } `, `{"a":"\"\n<é>"}`, `{"}":"{","labels":"\"labels\":{}"}`,
		`{"a":"b","a":"c"}`, `{"a":1}`, `{"a":null}`, `{"a":"b",}`, `{"a" "b"}`, `["a"]`, `"{}"`, `{"a":"b"`, "{\"a\":\"\t\"}",
	} {
		f.Add(`{"kind":"added","node":{"hostname":"n1","labels":` + labels + `,"capacity":{"cpu":"2"}}}`)
		f.Add(`{"message":{"update_node":{"allocatable_fields":{"cpu":"1"},"label_fields":` + labels + `}}}`)
		f.Add(`{"message":{"updateNode":{"labelFields":` + labels + `}}}`)
		f.Add(`{"newer":{"labels":{"x":"y"}},"node":{"labels":` + labels + `}}`)
	}
	f.Add(`{"node":{"labels":{"a":"b"}},"node":{"labels":{"c":"d"}}}`)
	f.Add(`{"message":{"update_node":{"label_fields":{"a":"b"},"labelFields":{"c":"d"}}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || strings.Contains(text, `\u0000`) || strings.HasPrefix(text, string(byteOrderMark)) {
			return // Such text is cleaned.
		}
		for _, ours := range []proto.Message{&musterv1.NodeChange{}, &musterv1.Report{}} {
			standard := proto.Clone(ours)
			wantErr := protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal([]byte(text), standard)
			err := Unmarshal(&kgo.Record{Value: []byte(text), Headers: JSON.Headers()}, ours)
			if (err == nil) != (wantErr == nil) || (err == nil && !proto.Equal(ours, standard)) {
				t.Fatalf("read %v, %v; want %v, %v", ours, err, standard, wantErr)
			}
			if err == nil {
				expectWrittenAsByTheLibrary(t, ours)
			}
		}
	})
}

func expectWrittenAsByTheLibrary(t *testing.T, m proto.Message) {
	before := proto.Clone(m)
	ours := marshal(t, JSON, m)
	standard, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m)
	var got, want any
	var compact bytes.Buffer
	if err != nil || json.Unmarshal(ours, &got) != nil || json.Unmarshal(standard, &want) != nil || json.Compact(&compact, ours) != nil {
		t.Fatalf("wrote %s; want %s, %v", ours, standard, err)
	}
	if !cmp.Equal(got, want) || !bytes.Equal(compact.Bytes(), ours) || !proto.Equal(m, before) {
		t.Errorf("wrote %s and left %v; want %s", ours, m, standard)
	}
}

func TestANodeChangeInJSONHasItsLabelsReadOnlyWhenAsked(t *testing.T) {
	damaged := &kgo.Record{Value: []byte(`{"kind":"added","node":{"backend":"b1","hostname":"n1","exists":true,"labels":{"a":1}}}`)}
	change, err := DecodeNodeChange(damaged)
	if err != nil || !change.Exists || change.Hostname != "n1" {
		t.Fatalf("got %+v, %v", change, err)
	}
	if _, err := change.Whole(); err == nil || !strings.Contains(err.Error(), "line 1:84") {
		t.Errorf("the damage was reported as %v", err)
	}
}
