package rule

import (
	"errors"
	"math/rand/v2"
	"time"
)

const longestWait = time.Hour

// ErrGone is a receiver's way of asking not to be tried again.
var ErrGone = errors.New("the receiver answered 410 Gone")

// Retries is the schedule of a message's attempts.
type Retries struct {
	First, For time.Duration
}

// Wait is the time to the next attempt at a message of the given age, or zero if there is to be none.
func (r Retries) Wait(err error, attempts int, age time.Duration) time.Duration {
	if err == nil || errors.Is(err, ErrGone) || age >= r.For {
		return 0
	}
	wait := r.First
	for ; attempts > 1 && wait < longestWait; attempts-- {
		wait *= 2
	}
	wait = min(wait, longestWait)
	// Messages that failed together should not all come back together.
	return wait + rand.N(wait/4+1)
}
