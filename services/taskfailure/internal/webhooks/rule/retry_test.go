package rule

import (
	"errors"
	"testing"
	"time"
)

func TestRetriesBackOffAndEnd(t *testing.T) {
	r := Retries{First: 5 * time.Second, For: 24 * time.Hour}
	failed := errors.New("no")
	for attempts, least := range map[int]time.Duration{1: 5 * time.Second, 3: 20 * time.Second, 500: time.Hour} {
		if got := r.Wait(failed, attempts, time.Hour); got < least || got > least+least/4 {
			t.Errorf("after %d attempts: got %s, want about %s", attempts, got, least)
		}
	}
	if r.Wait(nil, 1, 0) != 0 || r.Wait(ErrGone, 1, 0) != 0 || r.Wait(failed, 30, r.For) != 0 {
		t.Error("a message that is done with would be retried")
	}
}
