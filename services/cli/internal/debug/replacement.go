package debug

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/encoding/protojson"

	musterv1 "example.com/muster/proto/muster/v1"
)

// maxReplacementBytes leaves room for the largest message as indented JSON.
const maxReplacementBytes = 32 << 20

// ReadReplacement reads a report that a person has edited, in JSON. Unlike a consumer it refuses
// unknown fields, which here are slips.
func ReadReplacement(file io.Reader) (*musterv1.Report, error) {
	decoded := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, maxReplacementBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxReplacementBytes:
		return nil, fmt.Errorf("it is over %d MiB long", maxReplacementBytes>>20)
	case len(bytes.TrimSpace(text)) == 0:
		return nil, errors.New("it is empty")
	}
	var r musterv1.Report
	if err := protojson.Unmarshal(text, &r); err != nil {
		return nil, fmt.Errorf("not a Report in JSON: %.300s", err.Error())
	}
	return &r, nil
}
