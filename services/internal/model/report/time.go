package report

import (
	"cmp"
	"strings"
	"time"
)

// DefaultMaxAhead is how far a report's time may lead its receipt before it is not believed.
const DefaultMaxAhead = time.Minute

// A Stamp orders reports: by their own time, and between equal times by receipt.
type Stamp struct {
	Time     time.Time `json:"time"`
	Received time.Time `json:"received"`
}

// Compare returns a positive number if s is the newer.
func (s Stamp) Compare(other Stamp) int {
	return cmp.Or(s.Time.Compare(other.Time), s.Received.Compare(other.Received))
}

// NewStamp dates a report. If its timestamp is missing, unreadable or more than maxAhead after its
// receipt, the receipt replaces it: one report from the future would outrank all that follow.
func NewStamp(timestamp string, received time.Time, maxAhead time.Duration) (s Stamp, replaced bool) {
	received = received.UTC().Truncate(time.Microsecond)
	t, ok := ParseTime(timestamp)
	if !ok || t.After(received.Add(maxAhead)) {
		return Stamp{received, received}, true
	}
	return Stamp{t, received}, false
}

// Go reads a fraction after the seconds whether or not the layout has one.
var layouts = []string{"2006-01-02T15:04:05", time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07"}

// ParseTime reads RFC 3339 and its common variants to the microsecond. No zone means UTC.
func ParseTime(text string) (time.Time, bool) {
	const longest = 64
	if len(text) > longest {
		return time.Time{}, false
	}
	// This is OSMO's form, which with a zone is the only one that Go reads quickly.
	if t, err := time.Parse(time.RFC3339, text+"Z"); err == nil && t.Year() > 1 {
		return t.Truncate(time.Microsecond), true
	}
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			t = t.UTC().Truncate(time.Microsecond)
			// Year 1 is how Go clients write "unset".
			return t, t.Year() > 1 && t.Year() <= 9999
		}
	}
	return time.Time{}, false
}
