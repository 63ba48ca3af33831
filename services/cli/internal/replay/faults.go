package replay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
	"unicode/utf8"

	"example.com/muster/services/internal/model/report"
)

const (
	maxFaultTraceBytes = 256 << 20
	maxFaultBytes      = 64 << 10
	day                = 24 * time.Hour
)

type faultType struct {
	Level, Class, Desc string
}

// A faultEvent is the start or the end of a fault in an InfiniteHBD trace.
type faultEvent struct {
	at     origin
	node   string
	time   time.Duration
	starts bool
	kind   faultType
}

// readFaults reads a JSON array of events. A bad event is a bad line; broken JSON spoils the file.
func (in *input) readFaults(file string, r io.Reader) error {
	text, err := io.ReadAll(io.LimitReader(r, maxFaultTraceBytes+1))
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	if len(text) > maxFaultTraceBytes {
		return fmt.Errorf("%s: a fault trace is limited to %d MiB", file, maxFaultTraceBytes>>20)
	}
	at := origin{file, 1}
	counted := 0
	moveTo := func(offset int) {
		at.line += bytes.Count(text[counted:offset], []byte("\n"))
		counted = offset
	}
	var elements []json.RawMessage
	if err := json.Unmarshal(text, &elements); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			moveTo(max(int(syntax.Offset)-1, 0))
		}
		return fmt.Errorf("%s: the fault trace is not valid JSON: %w", at, err)
	}
	var events []*faultEvent
	offset := bytes.IndexByte(text, '[') + 1
	for _, element := range elements {
		offset += bytes.Index(text[offset:], element)
		moveTo(offset)
		offset += len(element)
		if event, err := parseFault(at, element); err != nil {
			in.count(at, err)
		} else {
			events = append(events, event)
		}
	}
	in.addFaults(events)
	return nil
}

func parseFault(at origin, element []byte) (*faultEvent, error) {
	if len(element) > maxFaultBytes {
		return nil, fmt.Errorf("the event is over the limit of %d KiB", maxFaultBytes>>10)
	}
	if !utf8.Valid(element) {
		return nil, errNotUTF8
	}
	var fields struct {
		Node string      `json:"node_id"`
		Days json.Number `json:"event_time"`
		Type string      `json:"event_type"`
		Kind faultType   `json:"fault_type"`
	}
	if err := json.Unmarshal(element, &fields); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return nil, fmt.Errorf("%s can't be a JSON %s", cmp.Or(wrong.Field, "an event"), wrong.Value)
		}
		return nil, fmt.Errorf("event_time must be a number of days: %w", err)
	}
	nameErr := report.CheckName("node_id", fields.Node)
	days, err := fields.Days.Float64()
	switch {
	case fields.Node == "":
		return nil, errors.New("the event has no node_id (an array is read as a fault trace; messages go one to a line)")
	case nameErr != nil:
		return nil, nameErr
	case err != nil || days < 0 || days > float64(maxTraceTime/day):
		return nil, fmt.Errorf("event_time is %s: it must be from 0 to %d days", excerpt(fields.Days.String()),
			int64(maxTraceTime/day))
	case fields.Type != "fault_start" && fields.Type != "fault_end":
		return nil, fmt.Errorf("event_type is %s: it must be fault_start or fault_end", excerpt(fields.Type))
	}
	return &faultEvent{
		at:     at,
		node:   fields.Node,
		kind:   fields.Kind,
		starts: fields.Type == "fault_start",
		time:   time.Duration(days * float64(day)).Round(time.Millisecond),
	}, nil
}

// addFaults keeps one file's events, apart from ends that match no start.
func (in *input) addFaults(events []*faultEvent) {
	type fault struct {
		node string
		kind faultType
	}
	// The sort is stable because only the file's order tells the two ends of an instant fault apart.
	slices.SortStableFunc(events, func(a, b *faultEvent) int { return cmp.Compare(a.time, b.time) })
	open := map[fault]int{}
	for _, e := range events {
		switch key := (fault{e.node, e.kind}); {
		case e.starts:
			open[key]++
		case open[key] > 0:
			open[key]--
		default:
			in.count(e.at, fmt.Errorf("this ends a fault on %q, but none of its fault_type has started", e.node))
			continue
		}
		in.count(e.at, nil)
		in.faults = append(in.faults, e)
	}
}
