package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/apps/internal/converge"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
)

// Events says how a node's components have changed.
func Events(before, after []*musterv1.DesiredComponent) (events []*musterv1.DesiredEvent) {
	key := func(c *musterv1.DesiredComponent) string { return c.GetApplication() + "/" + c.GetComponent() }
	old := map[string]*musterv1.DesiredComponent{}
	for _, c := range before {
		old[key(c)] = c
	}
	for _, c := range after {
		if was := old[key(c)]; was == nil {
			events = append(events, &musterv1.DesiredEvent{Kind: "placed", Component: c})
		} else if was.GetJobId() != c.GetJobId() {
			events = append(events, &musterv1.DesiredEvent{Kind: "updated", Component: c})
		}
		delete(old, key(c))
	}
	for _, name := range slices.Sorted(maps.Keys(old)) {
		events = append(events, &musterv1.DesiredEvent{Kind: "removed", Component: old[name]})
	}
	return events
}

// tick starts from the time, so that versions go on rising after a restore.
func tick(ctx context.Context, q database.Querier) (now int64, err error) {
	err = q.QueryRow(ctx, `UPDATE apps.clock SET tick = greatest(tick + 1, $1) RETURNING tick`, fleet.NextRevision(0)).Scan(&now)
	return now, err
}

func (h *Held) publishDesired(ctx context.Context, tx *outbox.Tx) error {
	before, after := map[string][]*musterv1.DesiredComponent{}, map[string][]*musterv1.DesiredComponent{}
	for _, c := range h.Copies {
		// A wanted copy is retired before it is forgotten, so each one that changes is here.
		if was := h.copies[c.Name].Wanted; was && !c.Wanted {
			before[c.Node] = append(before[c.Node], h.publicComponent(c))
		} else if c.Wanted && !was {
			after[c.Node] = append(after[c.Node], h.publicComponent(c))
		}
	}
	changed := maps.Clone(before)
	if maps.Copy(changed, after); len(changed) == 0 {
		return nil
	}
	version, err := tick(ctx, tx)
	if err != nil {
		return err
	}
	var (
		node     string
		previous int64
	)
	return database.Each(ctx, tx, `
		WITH changed AS (SELECT node, coalesce(version, 0) AS previous FROM unnest($1::text[]) node LEFT JOIN apps.nodes USING (node)),
		written AS (INSERT INTO apps.nodes SELECT node, $2, $2 FROM changed ON CONFLICT (node) DO UPDATE SET version = $2, news = $2)
		SELECT * FROM changed`, []any{slices.Collect(maps.Keys(changed)), version}, []any{&node, &previous}, func() error {
		change := &musterv1.DesiredChange{PreviousVersion: previous, Version: version, Events: Events(before[node], after[node])}
		change.Backend, change.Hostname, _ = strings.Cut(node, "/")
		return tx.Publish(registry.DesiredChangesTopic, node, change)
	})
}

func (h *Held) publicComponent(c *converge.Copy) *musterv1.DesiredComponent {
	job := h.Templates[c.Template]
	return &musterv1.DesiredComponent{
		Application: h.Name, Component: c.Component, Version: c.Version, JobId: c.JobID, Run: WithoutSecrets(job.GetRun()), Resources: job.GetResources(),
	}
}

// Desired returns the state of each of the nodes, as of one moment.
func Desired(ctx context.Context, q database.Querier, nodes []string) (map[string]*musterv1.DesiredState, error) {
	states := map[string]*musterv1.DesiredState{}
	for _, node := range nodes {
		states[node] = &musterv1.DesiredState{}
	}
	var (
		node, application, component, jobID, digest string
		version                                     int64
		madeFrom                                    int32
		encoded                                     []byte
		templates                                   = map[string]*musterv1.JobSpec{}
	)
	// A template comes with the first row that has it.
	return states, database.Each(ctx, q, `
		SELECT n.node, n.version, coalesce(c.application, ''), coalesce(component, ''), coalesce(job_id, ''), coalesce(template, ''), coalesce(c.version, 0),
		       CASE WHEN row_number() OVER (PARTITION BY c.application, template ORDER BY n.node, component) = 1 THEN t.job END
		FROM apps.nodes n
		LEFT JOIN apps.copies c ON c.node = n.node AND wanted
		LEFT JOIN apps.templates t ON t.application = c.application AND t.digest = c.template
		WHERE n.node = ANY ($1) ORDER BY c.application, n.node, component`,
		[]any{nodes}, []any{&node, &version, &application, &component, &jobID, &digest, &madeFrom, &encoded}, func() (err error) {
			state := states[node]
			if state.Version = version; application == "" {
				return nil
			}
			job := cmp.Or(templates[digest], &musterv1.JobSpec{})
			if templates[digest] = job; encoded != nil {
				err = proto.Unmarshal(encoded, job)
			}
			state.Components = append(state.Components, &musterv1.DesiredComponent{
				Application: application, Component: component, Version: madeFrom, JobId: jobID, Run: job.GetRun(), Resources: job.GetResources(),
			})
			return err
		})
}

// News lists the nodes that have had any since a tick, and gives the tick to ask with next. After a
// restore, that is earlier than since.
func News(ctx context.Context, q database.Querier, since int64) (nodes []string, now int64, err error) {
	err = q.QueryRow(ctx, `SELECT ARRAY(SELECT node FROM apps.nodes WHERE news > $1), tick FROM apps.clock`, since).Scan(&nodes, &now)
	return nodes, now, err
}
