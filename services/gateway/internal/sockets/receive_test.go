package sockets

import (
	"strings"
	"testing"

	"example.com/muster/services/gateway/internal/intake"
)

func TestWritesWaitOnEitherSideOfARemoval(t *testing.T) {
	// These are a node or its usage, a delete, an inventory, and a frame with nothing to write.
	kinds := map[rune]received{
		'n': {message: &intake.Message{}},
		'd': {message: &intake.Message{}, removes: true},
		'i': {message: &intake.Message{}, removes: true, mustNotOvertake: true},
		'-': {},
	}
	for _, want := range []string{"nn-n", "nn dd n", "n- d- n", "-d i n i i", "i d"} {
		letters := strings.ReplaceAll(want, " ", "")
		var batch []received
		for _, kind := range letters {
			batch = append(batch, kinds[kind])
		}
		var groups []string
		for len(batch) > 0 {
			n := writableTogether(batch)
			groups, letters, batch = append(groups, letters[:n]), letters[n:], batch[n:]
		}
		if got := strings.Join(groups, " "); got != want {
			t.Errorf("written as %q, want %q", got, want)
		}
	}
}
