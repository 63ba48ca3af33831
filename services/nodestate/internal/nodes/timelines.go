package nodes

import (
	"context"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
)

// These queries give the keys of a page of nodes.
const (
	existingNodes = `
		SELECT backend, hostname FROM nodestate.nodes
		WHERE present AND (backend, hostname) > (@after_backend, @after_hostname) ORDER BY 1, 2 LIMIT 2000`

	changedNodes = `
		(SELECT DISTINCT backend, hostname FROM nodestate.phases
			WHERE recorded_at >= @since AND (backend, hostname) > (@after_backend, @after_hostname) ORDER BY 1, 2 LIMIT 500)
		UNION SELECT backend, hostname FROM nodestate.cordon_changes
			WHERE changed_at >= @since AND (backend, hostname) > (@after_backend, @after_hostname)
		ORDER BY 1, 2 LIMIT 500`
)

// These expressions give the fields of a Timeline for the node k.
const (
	poolsOfNode = `ARRAY(
		SELECT DISTINCT pool FROM nodestate.v1_node_pools p WHERE (p.backend, p.hostname) = (k.backend, k.hostname) ORDER BY pool)`

	nodeExists = `EXISTS (SELECT FROM nodestate.nodes n WHERE (n.backend, n.hostname) = (k.backend, k.hostname) AND n.present)`

	// pastOfNode is the JSON of a timeline.Past.
	pastOfNode = `jsonb_build_object(
		'phases', (
			SELECT jsonb_agg(facts || jsonb_build_object('at', began_at) ORDER BY began_at, received_at)
			FROM nodestate.v1_node_phases p WHERE (p.backend, p.hostname) = (k.backend, k.hostname)),
		'cordons', (
			SELECT jsonb_agg(jsonb_build_object('at', changed_at, 'on', cordoned) ORDER BY changed_at)
			FROM nodestate.cordon_changes c WHERE (c.backend, c.hostname) = (k.backend, k.hostname)))`
)

// ListTimelines returns a page of nodes for the usage service: those whose past has changed since a
// time, with that past, or else all that exist, without it.
func (s *Server) ListTimelines(ctx context.Context, req *musterv1.ListTimelinesRequest) (*musterv1.ListTimelinesResponse, error) {
	page := &musterv1.ListTimelinesResponse{}
	// The caller asks next for changes since AsOf. A row is dated by the start of its transaction, so one
	// that began at 10:00 and commits at 10:02 adds rows of 10:00. AsOf is never after an open one's start.
	err := s.Outbox.DB.QueryRow(ctx, `
		SELECT least(now(), min(xact_start)) FROM pg_stat_activity
		WHERE datname = current_database() AND usename = session_user AND backend_type = 'client backend'`,
	).Scan(database.TimestampInto(&page.AsOf))
	if err != nil {
		return nil, service.Unavailable(err)
	}

	keys := existingNodes
	args := database.Args{"after_backend": req.GetAfterBackend(), "after_hostname": req.GetAfterHostname()}
	withPast := req.GetChangedSince() != nil
	if withPast {
		keys = changedNodes
		args["since"] = req.GetChangedSince().AsTime()
	}
	columnsOf := func(t *musterv1.Timeline) database.Columns {
		columns := database.Columns{"k.backend": &t.Backend, "k.hostname": &t.Hostname, poolsOfNode: &t.Pools, nodeExists: &t.Exists}
		if withPast {
			columns[pastOfNode] = &t.Past
		}
		return columns
	}
	page.Timelines, err = database.All(ctx, s.Outbox.DB, columnsOf, `
		SELECT {columns} FROM (`+keys+`) k ORDER BY k.backend, k.hostname`, args)
	return page, service.Unavailable(err)
}
