package debugcmd

import (
	"fmt"
	"time"

	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/model/report"
)

// A timeFlag is a flag that holds a time, or how long ago it was.
type timeFlag time.Time

func (*timeFlag) Type() string { return "time" }

func (m *timeFlag) String() string {
	if time.Time(*m).IsZero() {
		return ""
	}
	return time.Time(*m).Format(time.RFC3339)
}

func (m *timeFlag) Set(text string) error {
	at, ok := report.ParseTime(text)
	if !ok {
		at, ok = report.ParseTime(text + "T00:00:00")
	}
	if ago, err := settings.ParseDuration(text); err == nil {
		at, ok = time.Now().Add(-ago), true
	}
	if !ok {
		return fmt.Errorf("%q is neither a time such as 2026-03-01T14:00:00Z nor a duration such as 10m or 2d", text)
	}
	*m = timeFlag(at)
	return nil
}
