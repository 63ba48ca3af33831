package server

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"example.com/muster/services/api/internal/mirror"
	"example.com/muster/services/apps"
	"example.com/muster/services/devices"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/pgtest"
	"example.com/muster/services/nodestate"
	"example.com/muster/services/scheduler"
	"example.com/muster/services/taskfailure"
	"example.com/muster/services/usage"
)

func TestMain(m *testing.M) { ownertest.Main(m) }

func expectProto[V any](t *testing.T, what string, want, got V) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func migratedDatabase(t testing.TB) *database.DB {
	t.Helper()
	config := database.Config{URL: pgtest.NewDatabase(t) + "&synchronous_commit=off"}
	var db *database.DB
	for _, owner := range []service.Definition{nodestate.Service, usage.Service, taskfailure.Service, devices.Service, scheduler.Service, apps.Service} {
		opened, err := database.Open(t.Context(), config, "test", owner.Schema)
		ownertest.Must(t, err)
		t.Cleanup(opened.Close)
		ownertest.Must(t, opened.Migrate(t.Context(), owner.Migrations))
		db = opened
	}
	return db
}

// newServer runs the owners' migrations, and then replaces each v1_ view with an empty table of the same
// columns, which the api_ views then show. So a test can say what a view shows without knowing the tables behind it.
func newServer(t *testing.T) *Server {
	t.Helper()
	db := migratedDatabase(t)
	_, err := db.Exec(t.Context(), `DO $$ DECLARE v record; BEGIN
		FOR v IN SELECT schemaname AS schema, viewname AS name FROM pg_views WHERE starts_with(viewname, 'v1_') LOOP
			EXECUTE format('ALTER VIEW %1$I.%2$I RENAME TO real_%2$s', v.schema, v.name);
			EXECUTE format('CREATE TABLE %1$I.%2$I (LIKE %1$I.real_%2$s)', v.schema, v.name);
		END LOOP;
	END $$;
		DROP VIEW nodestate.api_nodes, usage.api_node_usage;
		CREATE VIEW nodestate.api_nodes AS
		SELECT *, present AS live, 1::bigint AS version, available OR conditions @> '["Ready"]' AS ready, cordoned AS has_cordon,
			`+poolsOfNode+` AS platforms
		FROM nodestate.v1_nodes n;
		CREATE VIEW usage.api_node_usage AS SELECT *, true AS live, 1::bigint AS version FROM usage.v1_node_usage`)
	ownertest.Must(t, err)
	return &Server{db: db, fleet: mirror.New(db, mirror.DefaultLimits)}
}

// insert adds rows, written as JSON objects, to a view. Each takes the columns that it lacks from defaults.
func insert(t *testing.T, s *Server, view, defaults string, rows ...string) {
	t.Helper()
	_, err := s.db.Exec(t.Context(), `
		INSERT INTO `+view+` SELECT filled.*
		FROM jsonb_array_elements(@rows::jsonb) given, jsonb_populate_record(NULL::`+view+`, @defaults::jsonb || given) filled`,
		database.Args{"defaults": defaults, "rows": "[" + strings.Join(rows, ",") + "]"})
	ownertest.Must(t, err)
}

const (
	plainNode = `{"backend": "b", "present": true, "available": true, "state": "available", "gpu_model": "", "taints": [],
		"labels": {}, "provider_id": "", "scaling_down": false, "allocatable": {"nvidia.com/gpu": "8"},
		"gpus": 8, "allocatable_gpus": 8, "gpu_division": "", "cordoned": false, "conditions": []}`
	plainTask = `{"backend": "b", "workflow_uuid": "", "retry_id": 0, "node": "n1", "status": "RUNNING", "message": "", "cause": "",
		"container": "", "pod_ip": "", "namespace": "", "pod_name": "", "owner_kind": "", "owner_name": "", "team": "",
		"restarts": 0, "reason": "", "image": "", "rank": "", "role": ""}`
)
