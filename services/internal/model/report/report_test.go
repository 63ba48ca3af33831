package report

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/storage/kafka"
)

var received = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func TestNewStamp(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"2026-03-01T11:59:59":              -time.Second,
		"2026-03-01T11:59:59.59792":        -402080 * time.Microsecond,
		"2026-03-01T11:59:59.999999999Z":   -time.Microsecond,
		"2026-03-01T04:59:00-07:00":        -time.Minute,
		"2026-03-01 12:59:00.000000+0100":  -time.Minute,
		" 2026-03-01t11:00:00.000000+00 ":  -time.Hour,
		"2026-03-01T12:01:00.000000+00:00": time.Minute,
	} {
		if stamp, replaced := NewStamp(text, received, time.Minute); replaced || stamp.Time.Sub(received) != want {
			t.Errorf("%q gave %v, replaced %v", text, stamp.Time, replaced)
		}
	}
	for _, text := range []string{"", "yesterday", "1772366400", "2026-03-01", "0001-01-01T00:00:00", "2026-03-01T12:01:00.000001"} {
		if stamp, replaced := NewStamp(text, received, time.Minute); !replaced || stamp.Time != received {
			t.Errorf("%q gave %v, not the time of receipt", text, stamp.Time)
		}
	}
}

func TestCheckName(t *testing.T) {
	for _, name := range []string{"-", "ip-10-0-0-2.internal", "nœud 1", strings.Repeat("x", MaxNameBytes)} {
		if err := CheckName("name", name); err != nil {
			t.Error(err)
		}
	}
	for _, name := range []string{"", "a/b", "a\nb", "a\x7f", "a\u0085", "a\xff", strings.Repeat("x", MaxNameBytes+1)} {
		if CheckName("name", name) == nil {
			t.Errorf("%q was accepted", name)
		}
	}
}

func TestInventoryPartsAreLimited(t *testing.T) {
	for _, c := range []struct {
		number, count int32
		ok            bool
	}{{1, 1, true}, {MaxInventoryParts, MaxInventoryParts, true}, {1, MaxInventoryParts + 1, false}, {0, 2, false}, {3, 2, false}} {
		if err := checkPart(&operatorpb.InventoryPart{InventoryId: "i", Number: c.number, Count: c.count}); (err == nil) != c.ok {
			t.Errorf("part %d of %d: %v", c.number, c.count, err)
		}
	}
}

func typed(value string) *kgo.Record {
	return &kgo.Record{Key: []byte("b1/n1"), Value: []byte(value), Timestamp: received}
}

func TestDecodeFillsInWhatAPersonLeavesOut(t *testing.T) {
	r, err := Decode(kafka.Nodes, typed("\ufeff {\"message\": {\"update_node\": {\"hostname\": \"n1\"}}}\r"), time.Minute)
	if err != nil || r.Backend != "b1" || r.Time != received || !r.Restamped {
		t.Errorf("got %+v, %v", r, err)
	}
	r, err = Decode(kafka.Nodes, typed(`{"received_at": "2099-01-01T00:00:00Z", "message": {"updateNode": {"hostname": "n1"}}}`), time.Minute)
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
		if _, err := Decode(kafka.Nodes, typed(value), time.Minute); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}

func FuzzParseTime(f *testing.F) {
	f.Add("2026-03-01T11:59:59.59792")
	f.Add("9999-12-31 23:59:59-0700")
	f.Fuzz(func(t *testing.T, text string) {
		if parsed, ok := ParseTime(text); ok {
			if again, ok := ParseTime(parsed.Format(time.RFC3339Nano)); !ok || again != parsed {
				t.Errorf("%q gave %v, which reads back as %v", text, parsed, again)
			}
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"message": {"update_node": {"hostname": "n1", "label_fields": {"a": "\u0000"}}}}`))
	f.Add([]byte("\x0a\x01b\x1a\x06\x2a\x04\x0a\x02n1"))
	f.Fuzz(func(t *testing.T, value []byte) {
		r, err := Decode(kafka.Nodes, typed(string(value)), time.Minute)
		if err != nil {
			return
		}
		node := r.Message.GetUpdateNode()
		if CheckName("hostname", node.GetHostname()) != nil || r.Time.After(received.Add(2*time.Minute)) {
			t.Errorf("accepted %+v", r)
		}
		for key, text := range node.GetLabelFields() {
			if strings.Contains(key+text, "\x00") {
				t.Errorf("label %q=%q holds a NUL", key, text)
			}
		}
	})
}
