package record

import (
	"bytes"
	"fmt"
	"testing"
)

// Batches of changes compress well only if each node's labels come in the same order.
func TestEqualNodeChangesHaveEqualBytes(t *testing.T) {
	change := nodeChange()
	for i := range 30 {
		change.Node.Labels[fmt.Sprint("label-", i)] = "v"
	}
	first := marshal(t, Protobuf, change)
	for range 10 {
		if again := marshal(t, Protobuf, change); !bytes.Equal(again, first) {
			t.Fatalf("got %q, and then %q", first, again)
		}
	}
}
