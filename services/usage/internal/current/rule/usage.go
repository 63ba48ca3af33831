// Package rule says what reports and removals do to a node's usage. It knows nothing of Kafka or SQL.
//
// Usage is the newest report and the newest removal, whichever order they come in. Whether the
// node exists is for node-state to say: usage is kept regardless, and shown only beside a node.
package rule

import (
	"time"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/report"
)

// Usage is everything known of the use of one node.
type Usage struct {
	// Reported is zero if only removals have been received.
	Reported     report.Stamp
	RemovedAt    time.Time
	LastReceived time.Time
	// NodeExists is as of the node-change with NodeRevision.
	NodeExists   bool
	NodeRevision int64
}

// Report says whether a report is the newest, whose amounts replace those held.
func (u *Usage) Report(stamp report.Stamp) (newest bool) {
	u.LastReceived = times.Latest(u.LastReceived, stamp.Received)
	if stamp.Compare(u.Reported) < 0 {
		return false
	}
	u.Reported = stamp
	return true
}

// Remove applies a removal of the node that happened at one time and was received at another.
func (u *Usage) Remove(at, received time.Time) {
	u.LastReceived = times.Latest(u.LastReceived, received)
	u.RemovedAt = times.Latest(u.RemovedAt, at)
}

// SetNodeExists applies what a node-change says of the node now.
func (u *Usage) SetNodeExists(exists bool, revision int64) {
	if revision > u.NodeRevision {
		u.NodeExists = exists
		u.NodeRevision = revision
	}
}

// Known says whether the newest report still holds. A removal voids usage that is not newer than it,
// so that a node which is removed and comes back does not inherit its old pods.
func (u *Usage) Known() bool { return u.Reported.Time.After(u.RemovedAt) }
