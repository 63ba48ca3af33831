package nodes

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/timeline"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/nodes/rule"
)

// newReports are a node's reports in one transaction.
type newReports struct {
	// phases has one for each report.
	phases []rule.Phase
	// anyLate says that some report is older than the node's newest.
	anyLate bool
	// anyNewPhase says that some report does not simply prolong the phase that the node is in.
	anyNewPhase bool
}

// trackReport remembers a report for the node's phases. It must be called before the report is applied.
func (n *node) trackReport(stamp report.Stamp, description rule.Description) {
	n.reports.phases = append(n.reports.phases, rule.Phase{First: stamp, Facts: description.Facts})
	prolongs := n.Exists() && stamp.Time.After(n.Reported.Time) && description.FactsDigest == n.Description.FactsDigest
	if !prolongs {
		n.reports.anyNewPhase = true
	}
	if stamp.Compare(n.Reported) < 0 {
		n.reports.anyLate = true
	}
}

// A pastUpdate is what one transaction does to a node's phases and episodes.
type pastUpdate struct {
	*node
	// added holds the new reports, removals and cordons, and since is the time of the earliest.
	added rule.Past
	since time.Time
	// before is the stored past from the last checkpoint before since.
	before rule.Past
	// episodes are those that the update makes, changes or withdraws.
	episodes []timeline.Episode
}

// pastUpdate returns nil if the node's reports are in order and change no facts, as most do.
func (n *node) pastUpdate(removals []rule.Phase) *pastUpdate {
	var cordons []timeline.Cordon
	for _, change := range n.changes {
		if command := change.Command; command != nil {
			cordons = append(cordons, timeline.Cordon{At: command.Time, On: !command.Lift})
		}
	}
	reportsMatter := n.reports.anyLate || (n.reports.anyNewPhase && len(n.changes) > 0)
	if !reportsMatter && len(cordons) == 0 && len(removals) == 0 {
		return nil
	}
	u := &pastUpdate{node: n, added: rule.Past{Phases: slices.Concat(n.reports.phases, removals), Cordons: cordons}}
	for _, cordon := range u.added.Cordons {
		u.since = times.Earliest(u.since, cordon.At)
	}
	for _, phase := range u.added.Phases {
		u.since = times.Earliest(u.since, phase.First.Time)
	}
	return u
}

// queuePhases keeps the nodes' phases up to date, and adds to their changes what that does to their episodes.
func (s nodeSet) queuePhases(ctx context.Context, q database.Querier, statements *pgx.Batch, removals []keyedRemoval) error {
	removalsOf := map[fleet.NodeKey][]rule.Phase{}
	for _, r := range removals {
		phase := rule.Phase{First: r.Stamp, Facts: timeline.Facts{Removal: r.Reason}}
		removalsOf[r.NodeKey] = append(removalsOf[r.NodeKey], phase)
	}
	var updates []*pastUpdate
	for key, n := range s {
		if u := n.pastUpdate(removalsOf[key]); u != nil {
			updates = append(updates, u)
		}
	}
	if len(updates) == 0 {
		return nil
	}
	if err := loadPhases(ctx, q, updates); err != nil {
		return err
	}
	if err := loadCordons(ctx, q, updates); err != nil {
		return err
	}

	var toDelete, toInsert []keyedPhase
	for _, u := range updates {
		after := rule.Past{
			Phases:  rule.MergePhases(u.before.Phases, u.loaded.Reported, u.added.Phases),
			Cordons: slices.Concat(u.before.Cordons, u.added.Cordons),
		}
		u.episodes = rule.UpdateEpisodes(u.before, after, u.since)
		if !slices.EqualFunc(u.before.Phases, after.Phases, samePhase) {
			toDelete = appendPhases(toDelete, u.NodeKey, u.before.Phases)
			toInsert = appendPhases(toInsert, u.NodeKey, after.Phases)
		}
	}
	if err := queueReplacePhases(statements, toDelete, toInsert); err != nil {
		return err
	}
	return attachEpisodes(ctx, q, updates)
}

func samePhase(a, b rule.Phase) bool {
	sameTimes := a.First.Compare(b.First) == 0 && a.Last.Compare(b.Last) == 0
	return sameTimes && a.Facts == b.Facts && reflect.DeepEqual(a.Checkpoint, b.Checkpoint)
}

// loadPhases reads each node's phases from its anchor on, or all of them if it has none. The anchor is
// the last phase of reports that has a checkpoint and began before anything new.
func loadPhases(ctx context.Context, q database.Querier, updates []*pastUpdate) error {
	keys := database.RowsOf(updates, func(row *database.Row, u *pastUpdate) {
		row.Index("place")
		setKey(row, u.NodeKey)
		row.Time("since", u.since)
	})
	var (
		place int
		phase rule.Phase
	)
	columns := database.Columns{
		"k.place":            &place,
		"p.began_at":         database.TimeInto(&phase.First.Time),
		"p.received_at":      database.TimeInto(&phase.First.Received),
		"p.last_reported_at": database.TimeInto(&phase.Last.Time),
		"p.last_received_at": database.TimeInto(&phase.Last.Received),
		"p.facts":            &phase.Facts,
		"p.standing":         &phase.Checkpoint,
	}
	// A removal at the anchor's very time is read only if it was received later. OFFSET 0 makes
	// PostgreSQL look up each node, where it might otherwise scan the table.
	return database.ForEach(ctx, q, columns, `
		SELECT {columns} FROM {rows} k
		LEFT JOIN LATERAL (
			SELECT began_at, received_at FROM nodestate.phases
			WHERE (backend, hostname) = (k.backend, k.hostname) AND began_at < k.since AND NOT removed AND standing IS NOT NULL
			ORDER BY began_at DESC LIMIT 1
		) anchor ON true,
		LATERAL (
			SELECT * FROM nodestate.phases
			WHERE (backend, hostname) = (k.backend, k.hostname) AND began_at >= coalesce(anchor.began_at, '-infinity')
				AND (began_at IS DISTINCT FROM anchor.began_at OR NOT removed OR received_at > anchor.received_at)
			OFFSET 0
		) p ORDER BY k.place, p.began_at, p.received_at NULLS FIRST`,
		keys, func() error {
			before := &updates[place].before
			before.Phases = append(before.Phases, phase)
			// Decoding the next row's JSON would keep the fields that it leaves out.
			phase = rule.Phase{}
			return nil
		})
}

type keyedPhase struct {
	fleet.NodeKey
	rule.Phase
}

func appendPhases(to []keyedPhase, key fleet.NodeKey, phases []rule.Phase) []keyedPhase {
	for _, phase := range phases {
		to = append(to, keyedPhase{key, phase})
	}
	return to
}

func setPhaseKey(row *database.Row, p keyedPhase) {
	setKey(row, p.NodeKey)
	row.Time("began_at", p.First.Time)
	row.Bool("removed", p.IsRemoval())
}

func queueReplacePhases(statements *pgx.Batch, toDelete, toInsert []keyedPhase) error {
	database.RowsOf(toDelete, setPhaseKey).Queue(statements, `
		DELETE FROM nodestate.phases
		WHERE (backend, hostname, began_at, removed) IN (SELECT k.backend, k.hostname, k.began_at, k.removed FROM {rows} k)`)

	var failed error
	rows := database.RowsOf(toInsert, func(row *database.Row, p keyedPhase) {
		facts, factsErr := json.Marshal(p.Facts)
		checkpoint, checkpointErr := json.Marshal(p.Checkpoint) // rule.UpdateEpisodes has set every one.
		failed = errors.Join(failed, factsErr, checkpointErr)
		setPhaseKey(row, p)
		row.Time("received_at", p.First.Received)
		row.Time("last_reported_at", p.Last.Time)
		row.Time("last_received_at", p.Last.Received)
		row.JSONB("facts", facts)
		row.JSON("standing", checkpoint)
	})
	if failed != nil {
		return failed
	}
	rows.Queue(statements, `INSERT INTO nodestate.phases {values}`)
	return nil
}
