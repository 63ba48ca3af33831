package clocks

import (
	"time"

	"example.com/muster/services/internal/base/times"
)

const (
	// waitElsewhere is how long a message may have waited at another gateway before it was sent to this one.
	waitElsewhere = 30 * time.Second
	// catchUp is how long new messages may still queue behind those that were held up.
	catchUp = time.Minute
)

// A holdUp is the latest spell in which the gateway kept a backend's messages waiting.
type holdUp struct{ from, until time.Time }

func (h *holdUp) extend(from, until time.Time) {
	if from.Before(h.from) || from.Sub(h.until) > catchUp {
		h.from = from
	}
	h.until = times.Latest(h.until, until)
}

// explains says whether the spell may have delayed a message that was made at this time.
func (h holdUp) explains(made time.Time) bool {
	return made.After(h.from.Add(-waitElsewhere)) && made.Before(h.until.Add(catchUp))
}
