package server

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/api/internal/capacity"
	"example.com/muster/services/api/internal/mirror"
	"example.com/muster/services/api/internal/query"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/pool"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/model/topology"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/views"
)

const zone = "topology.kubernetes.io/zone"

func TestSumsFromMemoryEqualAFreshReadOfThePublicViews(t *testing.T) {
	db := migratedDatabase(t)
	rapid.Check(t, func(t *rapid.T) {
		w := &writer{db: db, open: map[string]pgx.Tx{}}
		defer w.rollBack()
		w.run(t, db, `DELETE FROM nodestate.nodes; DELETE FROM usage.nodes; DELETE FROM nodestate.pools; DELETE FROM nodestate.backends;
			INSERT INTO nodestate.backends (name) VALUES ('a'), ('b'), ('c')`)
		for range 12 {
			w.report(t)
			w.use(t)
		}
		w.backUp(t)
		s := &Server{db: db, fleet: mirror.New(db, mirror.Limits{ManyRows: 1, Bytes: 1 << 20})}
		// The same few questions are asked again and again, so that their answers come from memory.
		questions := rapid.SliceOfN(rapid.Custom(drawQuestion), 2, 2).Draw(t, "questions")
		writes := []func(*rapid.T){w.report, w.use, w.alter, w.alter, w.recount, w.begin, w.end, w.changePool, w.setOnline, w.restore}
		for range 8 {
			for range rapid.IntRange(1, 4).Draw(t, "writes") {
				writes[rapid.IntRange(0, len(writes)-1).Draw(t, "write")](t)
			}
			expectFreshAnswers(t, s, rapid.SampledFrom(questions).Draw(t, "question"))
		}
	})
}

func oneOf(t *rapid.T, texts ...string) string { return rapid.SampledFrom(texts).Draw(t, "one") }

func drawTolerations(t *rapid.T) []*musterv1.Toleration {
	return rapid.SliceOfN(rapid.SampledFrom([]*musterv1.Toleration{
		{Key: "spot", Operator: "Exists"}, {Key: "team", Value: "x"}, {Key: "team", Value: "y", Effect: "NoExecute"},
	}), 0, 2).Draw(t, "tolerations")
}

func drawQuestion(t *rapid.T) *musterv1.FitRequest {
	req := fitRequest(oneOf(t, "1", "0.5", "4"))
	req.Backend = oneOf(t, "", "", "", "a")
	req.Pool = oneOf(t, "", "", "p", "q", query.None)
	req.Platform = oneOf(t, "", "", "", "one")
	req.GpuModel = oneOf(t, "", "", "", "H100", "L4-label", query.None)
	req.Selector = oneOf(t, "", "", "rack=1", "!rack")
	req.Label = oneOf(t, "", "", "rack", zone)
	req.Replicas = rapid.Int32Range(0, 3).Draw(t, "replicas")
	req.Tolerations = drawTolerations(t)
	return req
}

// A writer changes the owners' tables as they do.
type writer struct {
	db *database.DB
	// open has a transaction for some backends, which all writes to their nodes then go through.
	open map[string]pgx.Tx
}

func (w *writer) run(t *rapid.T, q database.Querier, sql string, args ...any) {
	_, err := q.Exec(t.Context(), sql, args...)
	ownertest.Must(t, err)
}

// write runs a statement about some node, whose key is $1 and $2.
func (w *writer) write(t *rapid.T, sql string, args ...any) {
	backend := oneOf(t, "a", "b", "c")
	var q database.Querier = w.db
	if tx := w.open[backend]; tx != nil {
		q = tx
	}
	w.run(t, q, sql, append([]any{backend, oneOf(t, "n1", "n2", "n3", "n4")}, args...)...)
}

func (w *writer) begin(t *rapid.T) {
	if backend := oneOf(t, "a", "b", "c"); w.open[backend] == nil {
		tx, err := w.db.Begin(t.Context())
		ownertest.Must(t, err)
		w.open[backend] = tx
		w.run(t, tx, `UPDATE usage.nodes SET usage = '{}', received_at = clock_timestamp() WHERE backend = $1`, backend)
	}
}

func (w *writer) end(t *rapid.T) {
	for _, backend := range rapid.Permutation([]string{"a", "b", "c"}).Draw(t, "order") {
		if tx := w.open[backend]; tx != nil {
			ownertest.Must(t, tx.Commit(t.Context()))
			delete(w.open, backend)
			return
		}
	}
}

func (w *writer) rollBack() {
	for _, tx := range w.open {
		_ = tx.Rollback(context.Background()) // The next case empties the tables.
	}
	clear(w.open)
}

// nextRevision is sometimes by a clock that is far behind.
func nextRevision(t *rapid.T) string {
	return oneOf(t, "greatest(n.revision + 1, extract(epoch FROM clock_timestamp()) * 1e6)", "n.revision + 1")
}

func drawGPUs(t *rapid.T) string {
	return oneOf(t, `{"model": "H100", "installed": 8, "allocatable": 8}`, `{"model": "L4", "installed": 8, "allocatable": 6}`,
		`{"installed": 8, "unreadable": true}`, `{}`)
}

func (w *writer) report(t *rapid.T) {
	details := fmt.Sprintf(`{"allocatable": {"nvidia.com/gpu": %q, "cpu": "4"} %s %s %s}`, oneOf(t, "8", "6", "lots"),
		oneOf(t, `, "conditions": ["Ready"]`, ``),
		oneOf(t, ``, `, "labels": {"rack": "1", "`+zone+`": "east"}`, `, "labels": {"rack": "2", "nvidia.com/gpu.product": "L4-label"}`),
		oneOf(t, ``, `, "taints": [{"key": "spot", "effect": "NoSchedule"}, {"key": "team", "value": "x", "effect": "NoExecute"}]`,
			`, "taints": [{"key": "team", "value": "y", "effect": "PreferNoSchedule"}]`,
			`, "taints": [{"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"}]`,
			`, "taints": [{"key": "`+fleet.CordonTaint+`", "effect": "NoSchedule"}]`))
	state := oneOf(t, "available", "available", "unavailable", "unready")
	w.write(t, `
		INSERT INTO nodestate.nodes AS n (backend, hostname, details, gpus, available, unready, present, last_received_at, has_removals, revision, digest)
		VALUES ($1, $2, $3, $4, $5, $6, true, now(), false, $7, gen_random_uuid())
		ON CONFLICT (backend, hostname) DO UPDATE
		SET details = $3, gpus = $4, available = $5, unready = $6, present = true, removed_at = NULL, revision = `+nextRevision(t),
		details, drawGPUs(t), state == "available", state == "unready", time.Now().UnixMicro())
}

func (w *writer) use(t *rapid.T) {
	w.write(t, `
		INSERT INTO usage.nodes (backend, hostname, usage, non_workflow_usage, known, node_exists, node_revision, reported_at, received_at)
		VALUES ($1, $2, $3, $4, true, true, 1, now(), clock_timestamp())
		ON CONFLICT (backend, hostname) DO UPDATE SET usage = $3, non_workflow_usage = $4, known = true, received_at = clock_timestamp()`,
		oneOf(t, `{}`, `{"nvidia.com/gpu": "3"}`, `{"nvidia.com/gpu": "9", "cpu": "1"}`, `{"nvidia.com/gpu": "lots"}`),
		oneOf(t, `{}`, `{"nvidia.com/gpu": "1"}`))
}

// alter removes, cordons, touches or prunes.
func (w *writer) alter(t *rapid.T) {
	revise := "UPDATE nodestate.nodes n SET revision = " + nextRevision(t)
	w.write(t, oneOf(t,
		revise+", present = false, removed_at = now()",
		revise+", cordon = CASE WHEN cordon IS NULL THEN '{}'::jsonb END",
		"UPDATE nodestate.nodes SET reported_at = now()",
		"UPDATE usage.nodes SET known = false",
		"DELETE FROM nodestate.nodes",
		"DELETE FROM usage.nodes",
	)+" WHERE (backend, hostname) = ($1, $2)")
}

func (w *writer) recount(t *rapid.T) {
	if backend := oneOf(t, "a", "b", "c"); w.open[backend] == nil {
		w.run(t, w.db, `
			WITH step AS (INSERT INTO nodestate.chores VALUES ('recount GPUs', now()) ON CONFLICT (name) DO UPDATE SET due_at = now())
			UPDATE nodestate.nodes SET gpus = $2 WHERE backend = $1`, backend, drawGPUs(t))
	}
}

func (w *writer) setOnline(t *rapid.T) {
	w.run(t, w.db, `UPDATE nodestate.backends SET online = NOT online WHERE name = $1`, oneOf(t, "a", "b"))
}

func (w *writer) changePool(t *rapid.T) {
	p := &musterv1.Pool{Name: oneOf(t, "p", "q")}
	w.run(t, w.db, `DELETE FROM nodestate.pools WHERE name = $1`, p.GetName())
	for _, name := range []string{"one", "two"}[:rapid.IntRange(0, 2).Draw(t, "platforms")] {
		p.Platforms = append(p.Platforms, &musterv1.Platform{Name: name, Selector: oneOf(t, "", "rack", "rack!=1"), Tolerations: drawTolerations(t)})
	}
	if len(p.GetPlatforms()) == 0 {
		return
	}
	w.run(t, w.db, `INSERT INTO nodestate.pools VALUES ($1, $2, now(), '')`, p.GetName(), p)
	for _, platform := range p.GetPlatforms() {
		selector, err := pool.ParseSelector(platform.GetSelector())
		ownertest.Must(t, err)
		w.run(t, w.db, `INSERT INTO nodestate.platforms VALUES ($1, $2, nullif($3, '')::text[], $4::text::jsonpath, $5::text::jsonpath)`,
			p.GetName(), platform.GetName(), oneOf(t, "", "{a,c}"),
			views.SelectorPath("$.labels", selector), views.ExcludingPath("$.taints", platform.GetTolerations()))
	}
}

func (w *writer) backUp(t *rapid.T) {
	w.run(t, w.db, `DROP TABLE IF EXISTS old_nodes, old_usage, old_chores;
		CREATE TABLE old_nodes AS TABLE nodestate.nodes; CREATE TABLE old_usage AS TABLE usage.nodes;
		CREATE TABLE old_chores AS TABLE nodestate.chores`)
}

func (w *writer) restore(t *rapid.T) {
	w.rollBack()
	w.run(t, w.db, `DELETE FROM nodestate.nodes; INSERT INTO nodestate.nodes TABLE old_nodes;
		DELETE FROM usage.nodes; INSERT INTO usage.nodes TABLE old_usage;
		DELETE FROM nodestate.chores; INSERT INTO nodestate.chores TABLE old_chores`)
}

func expectFreshAnswers(t *rapid.T, s *Server, req *musterv1.FitRequest) {
	selected, err := s.selectNodes(t.Context(), req)
	if err != nil {
		// There is no such pool now.
		req = &musterv1.FitRequest{Requests: req.GetRequests()}
		selected, err = s.selectNodes(t.Context(), req)
	}
	ownertest.Must(t, err)
	nodes := readPublicViews(t, s, selected, req.GetTolerations())

	shape, err := capacity.ParseShape(req.GetRequests())
	ownertest.Must(t, err)
	wantFit := shape.Fit(nodes, req.GetLabel())
	if req.GetReplicas() > 1 {
		wantFit = shape.FitGang(nodes, req.GetLabel(), int(req.GetReplicas()))
	}
	fit, err := s.Fit(t.Context(), req)
	ownertest.Must(t, err)
	ownertest.Expect(t, "the fit", wantFit, fit)

	groupBy := []string{"backend", "platform", "gpu_model"}
	if req.GetLabel() != "" {
		groupBy = append(groupBy, topology.GroupPrefix+req.GetLabel())
	}
	grouping, err := capacity.GroupBy(groupBy)
	ownertest.Must(t, err)
	grouping.OnlyPool, grouping.OnlyPlatform = req.GetPool(), req.GetPlatform()
	sums, err := s.GetCapacity(t.Context(), &musterv1.GetCapacityRequest{
		Backend: req.GetBackend(), Pool: req.GetPool(), Platform: req.GetPlatform(), GpuModel: req.GetGpuModel(), Selector: req.GetSelector(),
		GroupBy: groupBy,
	})
	ownertest.Must(t, err)
	ownertest.Expect(t, "the sums", capacity.Sum(nodes, grouping), sums)

	inMemory, err := s.readNodes(t.Context(), selected, nil)
	ownertest.Must(t, err)
	ownertest.Expect(t, "the map", capacity.Map(nodes), capacity.Map(inMemory))
}

// readPublicViews leaves pools and taints to PostgreSQL, and shares nothing between nodes.
func readPublicViews(t *rapid.T, s *Server, selected *selection, own []*musterv1.Toleration) iter.Seq[*capacity.Node] {
	type row struct {
		capacity.Node
		gpus                            capacity.GPUs
		allocatable, usage, nonWorkflow []byte
		pools                           []string
	}
	f := selected.filter()
	taint := taintSQL(f, selected.platforms, own)
	rows, err := database.All(t.Context(), s.db, func(r *row) database.Columns {
		return database.Columns{
			"backend": &r.Backend, "hostname": &r.Hostname, "state": &r.State, "labels": &r.Labels, "gpu_model": &r.GPUModel,
			"allocatable": &r.allocatable, "usage": &r.usage, "non_workflow_usage": &r.nonWorkflow, "gpu_division": &r.gpus.Division,
			nodeIsCordoned: &r.Cordoned, poolsOfNode: &r.pools, taint: &r.Taint,

			`available OR conditions @> '["` + fleet.ReadyCondition + `"]'`: &r.Ready,
			"coalesce(labels ->> '" + resources.DRADividedLabel + "', '')":  &r.DividedByDRA,
			"coalesce(allocatable_gpus, 0)":                                 &r.gpus.Allocatable,
			"CASE WHEN allocatable_gpus IS NULL THEN 0 ELSE gpus END":       &r.gpus.Installed,
		}
	}, `SELECT {columns} FROM nodestate.v1_nodes n LEFT JOIN usage.v1_node_usage USING (backend, hostname)`+
		f.Where()+` AND present ORDER BY backend, hostname`, f.Args())
	ownertest.Must(t, err)
	return slices.Values(xslices.Map(rows, func(r *row) *capacity.Node {
		var resourcesErr error
		r.gpus.Model = r.GPUModel
		r.Resources, resourcesErr = capacity.NewParser().ParseResources(r.allocatable, r.gpus)
		usage, usageErr := capacity.NewParser().ParseUsage(r.usage, r.nonWorkflow)
		ownertest.Must(t, cmp.Or(resourcesErr, usageErr))
		r.SetUsage(usage)
		r.Pools = capacity.PoolPlatforms(r.pools)
		return &r.Node
	}))
}

// taintSQL is taintAgainst in SQL.
func taintSQL(f *query.Filter, platforms []poolPlatform, own []*musterv1.Toleration) string {
	firstTaint := func(inherited []*musterv1.Toleration) string {
		return "jsonb_path_query_first(n.taints, " + f.Param(views.UntoleratedPath("$", slices.Concat(inherited, own))) + "::text::jsonpath)"
	}
	rows := xslices.Map(platforms, func(p poolPlatform) string {
		return "(" + f.Param(p.pool+"/"+p.GetName()) + " = ANY (" + poolsOfNode + "), " + firstTaint(p.GetTolerations()) + ")"
	})
	if len(rows) == 0 {
		rows = []string{"(true, " + firstTaint(nil) + ")"}
	}
	return `(SELECT CASE WHEN count(taint) = count(*)
			THEN min(concat(taint ->> 'key', '=' || nullif(taint ->> 'value', ''), ':', taint ->> 'effect') COLLATE "C") ELSE '' END
		FROM (VALUES ` + strings.Join(rows, ", ") + `) platform (has_node, taint) WHERE has_node)`
}
