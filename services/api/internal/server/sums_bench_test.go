package server

import (
	"fmt"
	"testing"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/api/internal/mirror"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/server/ownertest"
)

// summedFleet has 100,000 nodes of 30 labels in 200 backends and three pools.
const summedFleet = `
	INSERT INTO nodestate.backends (name) SELECT 'b' || n FROM generate_series(0, 199) n;
	INSERT INTO nodestate.nodes (backend, hostname, details, gpus, present, available, unready, last_received_at, has_removals, revision, digest)
	SELECT 'b' || n % 200, 'gpu-node-' || n,
		jsonb_build_object('labels', traits || jsonb_build_object('host', 'gpu-node-' || n, 'topology.kubernetes.io/zone', 'z' || n % 3)) || '{
			"conditions": ["Ready"], "taints": [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}],
			"allocatable": {"cpu": "191", "memory": "2063123456Ki", "ephemeral-storage": "27866013412Ki", "nvidia.com/gpu": "8", "pods": "110"}}',
		'{"model": "H100", "installed": 8, "allocatable": 8}', true, true, false, now(), false, 1, gen_random_uuid()
	FROM generate_series(1, 100000) n,
		(SELECT jsonb_object_agg('feature.node.example/trait-' || n, left(md5(n::text), 8)) FROM generate_series(10, 37) n) t (traits);
	INSERT INTO usage.nodes (backend, hostname, known, node_exists, node_revision, reported_at, usage, non_workflow_usage)
	SELECT backend, hostname, true, true, 1, now(),
		jsonb_build_object('cpu', '42', 'memory', '64Gi', 'ephemeral-storage', '100Gi', 'nvidia.com/gpu', right(hostname, 1)),
		'{"cpu": "2", "memory": "4194304Ki", "ephemeral-storage": "0", "nvidia.com/gpu": "0"}'
	FROM nodestate.nodes;
	INSERT INTO nodestate.platforms
	SELECT 'p' || n, 'default', NULL, format('$.labels."topology.kubernetes.io/zone" == "z%s"', n)::jsonpath, '$.taints[*] ? (@.key == "other")'
	FROM generate_series(0, 2) n;
	ANALYZE`

// reportsOf writes what the fleet reports in so many seconds, if nodes report every 300 and usage every 30.
// One node's report in ten changes its labels.
func reportsOf(seconds float64, memory string) string {
	return fmt.Sprintf(`
		UPDATE nodestate.nodes SET reported_at = now(),
			revision = CASE WHEN random() < 0.1 THEN extract(epoch FROM now()) * 1e6 ELSE revision END
		WHERE random() < %[1]f / 300;
		UPDATE usage.nodes SET reported_at = now(), usage = usage || jsonb_build_object('memory', %[2]s) WHERE random() < %[1]f / 30`,
		seconds, memory)
}

func BenchmarkSums(b *testing.B) {
	db := migratedDatabase(b)
	run := func(b *testing.B, sql string) {
		_, err := db.Exec(b.Context(), sql)
		ownertest.Must(b, err)
	}
	run(b, `INSERT INTO nodestate.pools SELECT 'p' || n, '{}', now(), '' FROM generate_series(0, 2) n;`+summedFleet)
	fit := func(s *Server, replicas int32) error {
		req := fitRequest("2")
		req.Replicas = replicas
		req.Tolerations = []*musterv1.Toleration{{Key: resources.NvidiaGPU, Operator: "Exists"}}
		return errorOf(s.Fit(b.Context(), req))
	}
	byPool := func(s *Server) error {
		return errorOf(s.GetCapacity(b.Context(), &musterv1.GetCapacityRequest{GroupBy: []string{"pool"}}))
	}
	always := mirror.DefaultLimits
	always.FreshFor = 0
	for _, c := range []struct {
		name, between string
		limits        mirror.Limits
		ask           func(*Server) error
	}{
		{name: "the first", limits: mirror.Limits{ManyRows: 1e9}, ask: byPool},
		{name: "capacity", limits: mirror.DefaultLimits, ask: byPool},
		{name: "fit", limits: mirror.DefaultLimits, ask: func(s *Server) error { return fit(s, 1) }},
		{name: "a gang", limits: mirror.DefaultLimits, ask: func(s *Server) error { return fit(s, 16) }},
		{name: "the map", limits: mirror.DefaultLimits, ask: func(s *Server) error { return errorOf(s.GetNodeMap(b.Context(), nil)) }},
		{name: "after 1s", between: reportsOf(1, `'32Gi'`), limits: always, ask: byPool},
		{name: "after 10s", between: reportsOf(10, `'32Gi'`), limits: always, ask: byPool},
		{name: "after 5m", between: reportsOf(300, `'32Gi'`), limits: always, ask: byPool},
		{name: "after 5m with no two alike", between: reportsOf(300, `floor(random() * 1e12)::text`), limits: always, ask: byPool},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := &Server{db: db, fleet: mirror.New(db, c.limits)}
			ownertest.Must(b, c.ask(s))
			for b.Loop() {
				if c.between != "" {
					b.StopTimer()
					run(b, c.between)
					b.StartTimer()
				}
				ownertest.Must(b, c.ask(s))
			}
		})
	}
}
