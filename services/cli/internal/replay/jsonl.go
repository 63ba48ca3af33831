package replay

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"example.com/muster/services/internal/client/sender"
	"example.com/muster/services/internal/model/report"
)

// formerNames maps the names that OSMO first gave two bodies to the present ones.
var formerNames = map[string]string{
	"resource":       "update_node",
	"resource_usage": "update_node_usage",
	"resourceUsage":  "update_node_usage",
}

// protojsonNoise is protojson's prefix and position, which would contradict the line's number.
var protojsonNoise = regexp.MustCompile(`^proto:[\s\x{a0}]*|\(line \d+:\d+\): `)

// parseMessage reads one line of JSON Lines, and supplies a missing uuid or timestamp.
func parseMessage(line string, stamper *sender.Stamper) (*message, error) {
	if !utf8.ValidString(line) {
		return nil, errNotUTF8
	}
	msg := &message{}
	if err := protojson.Unmarshal([]byte(line), msg); err != nil {
		msg, err = parseWithFormerNames(line, err)
		if err != nil {
			return nil, err
		}
	}
	if msg.GetUuid() == "" {
		msg.Uuid = sender.NewUUID()
	}
	if msg.GetTimestamp() == "" {
		msg.Timestamp = stamper.Stamp(time.Now())
	}
	if size := proto.Size(msg); size > report.MaxMessageBytes {
		return nil, fmt.Errorf("%w: it has %d bytes", sender.ErrTooLarge, size)
	}
	return msg, nil
}

// parseWithFormerNames tries again on a line that failed with firstErr.
func parseWithFormerNames(line string, firstErr error) (*message, error) {
	decoder := json.NewDecoder(strings.NewReader(line))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') || !json.Valid([]byte(line)) {
		problem := errors.New("it is another kind of value")
		if err := json.Unmarshal([]byte(line), new(json.RawMessage)); err != nil {
			problem = err
		}
		return nil, fmt.Errorf("the line must be one whole JSON object: %w", problem)
	}
	err := firstErr
	// The name is replaced in the text, so that protojson still sees a repeated field.
	for decoder.More() {
		start := decoder.InputOffset()
		key, _ := decoder.Token() // the line is known to be valid
		name, _ := key.(string)
		if present, ok := formerNames[name]; ok {
			start += int64(strings.IndexByte(line[start:], '"'))
			msg := &message{}
			renamed := line[:start] + `"` + present + `"` + line[decoder.InputOffset():]
			err = protojson.Unmarshal([]byte(renamed), msg)
			if err == nil {
				return msg, nil
			}
			break
		}
		if decoder.Decode(new(json.RawMessage)) != nil {
			break
		}
	}
	return nil, fmt.Errorf("not a ListenerMessage: %.200s", protojsonNoise.ReplaceAllString(err.Error(), ""))
}
