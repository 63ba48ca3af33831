package store

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/rule"
)

// A node is a row being worked on.
type node struct {
	rule.Node
	// What the work will need loaded.
	wantDetails, wantAllRemovals bool
	oldest                       time.Time
	deleteUUIDs                  []string

	stored      bool
	loaded      rule.Node
	hasRemovals bool
	revision    int64
	absences    []rule.Removal
	changes     []*rule.Change
	sightings   sightings
}

func (n *node) note(change *rule.Change) {
	if change != nil {
		n.changes = append(n.changes, change)
	}
}

// A nodeSet is the nodes of one transaction.
type nodeSet map[fleet.NodeKey]*node

// wholeNodes is a set whose nodes are to be published without a report to describe them.
func wholeNodes(keys []fleet.NodeKey) nodeSet {
	set := nodeSet{}
	for _, key := range keys {
		set[key] = &node{Node: rule.Node{NodeKey: key}, wantDetails: true}
	}
	return set
}

// expect adds the node of a report that is about to be applied.
func (s nodeSet) expect(r report.Report) {
	key := keyOf(r)
	n := s[key]
	if n == nil {
		n = &node{Node: rule.Node{NodeKey: key}}
		s[key] = n
	}
	n.oldest = times.Earliest(n.oldest, r.Time)
	if r.Message.GetUpdateNode().GetDelete() {
		n.wantDetails = true
		n.deleteUUIDs = append(n.deleteUUIDs, uuidOf(r))
	}
}

func (s nodeSet) sorted() []*node {
	return slices.SortedFunc(maps.Values(s), func(a, b *node) int { return a.Compare(b.NodeKey) })
}

func backendOf(n *node) string  { return n.Backend }
func hostnameOf(n *node) string { return n.Hostname }

// load reads the nodes, which must be locked. The LIMIT keeps PostgreSQL from scanning the table instead.
func (s nodeSet) load(ctx context.Context, q database.Querier) error {
	nodes := s.sorted()
	var (
		row             rule.Node
		hasRemovals     bool
		revision        int64
		details, cordon []byte
	)
	err := database.Each(ctx, q, `
		SELECT n.backend, n.hostname, n.reported_at, n.received_at, n.last_received_at, n.available, n.unready,
			n.digest, n.facts_digest, n.has_removals, n.revision, CASE WHEN k.want_details THEN n.details END, n.cordon
		FROM unnest($1::text[], $2::text[], $3::bool[]) k (backend, hostname, want_details),
		LATERAL (SELECT * FROM nodestate.nodes WHERE (backend, hostname) = (k.backend, k.hostname) LIMIT 1) n`,
		[]any{
			xslices.Map(nodes, backendOf), xslices.Map(nodes, hostnameOf),
			xslices.Map(nodes, func(n *node) bool { return n.wantDetails }),
		},
		[]any{
			&row.Backend, &row.Hostname, database.TimeInto(&row.Reported.Time), database.TimeInto(&row.Reported.Received),
			database.TimeInto(&row.LastReceived), &row.Description.Available, &row.Description.Unready,
			(*database.UUID)(&row.Description.Digest), &row.Description.FactsDigest, &hasRemovals, &revision, &details, &cordon,
		},
		func() error {
			n := s[row.NodeKey]
			n.Node, n.stored, n.hasRemovals, n.revision = row, true, hasRemovals, revision
			if cordon != nil {
				if err := json.Unmarshal(cordon, &n.Cordon); err != nil {
					return err
				}
			}
			if details == nil {
				return nil
			}
			return json.Unmarshal(details, &n.Description.Details)
		})
	if err != nil {
		return err
	}
	if err := s.loadRemovals(ctx, q, slices.DeleteFunc(nodes, func(n *node) bool { return !n.hasRemovals })); err != nil {
		return err
	}
	for _, n := range s {
		n.loaded = n.Node
		n.loaded.Removals = slices.Clone(n.Removals)
	}
	return nil
}

// loadRemovals leaves out those that cannot matter, since a flapping node has thousands.
func (s nodeSet) loadRemovals(ctx context.Context, q database.Querier, nodes []*node) error {
	if len(nodes) == 0 {
		return nil
	}
	since := func(n *node) database.Time {
		if n.wantAllRemovals || n.Reported.Time.IsZero() {
			return database.Time{}
		}
		return database.Time(times.Earliest(n.oldest, n.Reported.Time))
	}
	var uuids []string
	for _, n := range nodes {
		uuids = append(uuids, n.deleteUUIDs...)
	}
	var (
		key     fleet.NodeKey
		removal rule.Removal
	)
	return database.Each(ctx, q, `
		SELECT r.backend, r.hostname, r.removed_at, r.received_at, r.reason, r.message_uuid, r.restamped
		FROM unnest($1::text[], $2::text[], $3::timestamptz[]) k (backend, hostname, since)
		JOIN nodestate.removals r USING (backend, hostname)
		WHERE k.since IS NULL OR r.removed_at >= k.since OR r.message_uuid = ANY($4)
		ORDER BY r.removed_at`,
		[]any{xslices.Map(nodes, backendOf), xslices.Map(nodes, hostnameOf), xslices.Map(nodes, since), uuids},
		[]any{
			&key.Backend, &key.Hostname, database.TimeInto(&removal.Time), database.TimeInto(&removal.Received),
			&removal.Reason, &removal.MessageUUID, &removal.Restamped,
		},
		func() error {
			s[key].Removals = append(s[key].Removals, removal)
			return nil
		})
}
