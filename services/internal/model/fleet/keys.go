// Package fleet holds the words that every service uses of nodes and tasks: their keys, a node's
// states and taints, and the kinds of change.
package fleet

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"
)

// A NodeKey names a node.
type NodeKey struct{ Backend, Hostname string }

// String is the key of the node's records.
func (k NodeKey) String() string { return k.Backend + "/" + k.Hostname }

// Compare orders keys by backend, then hostname.
func (k NodeKey) Compare(other NodeKey) int {
	return cmp.Or(cmp.Compare(k.Backend, other.Backend), cmp.Compare(k.Hostname, other.Hostname))
}

// TaskKey is the key of the records of all attempts at a task.
func TaskKey(backend, taskUUID string) string { return backend + "/task:" + taskUUID }

// ChangeID derives an output record's id from its key and cause, so that the same change has the
// same id when it is worked out again after a restore.
func ChangeID(key string, cause ...any) string {
	sum := sha256.Sum256(fmt.Appendln([]byte(key+"\n"), cause...))
	return hex.EncodeToString(sum[:16])
}

// NextRevision follows last. The clock keeps revisions rising when a restore has set last back.
func NextRevision(last int64) int64 { return max(last+1, time.Now().UnixMicro()) }

// BackendOf is the backend that a record's key names.
func BackendOf(key string) string {
	backend, _, _ := strings.Cut(key, "/")
	return backend
}
