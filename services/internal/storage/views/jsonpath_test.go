package views_test

import (
	"encoding/json"
	"testing"

	"github.com/jackc/pgx/v5"
	"k8s.io/apimachinery/pkg/labels"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/pool"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/pgtest"
	"example.com/muster/services/internal/storage/views"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// matcher returns a function that applies a path to a document in PostgreSQL.
func matcher(t *testing.T, operator string) func(document any, path string) bool {
	conn, err := pgx.Connect(t.Context(), pgtest.NewDatabase(t))
	ownertest.Must(t, err)
	t.Cleanup(func() { _ = conn.Close(t.Context()) })
	return func(document any, path string) (matches bool) {
		encoded, err := json.Marshal(document)
		ownertest.Must(t, err)
		query := "SELECT coalesce($1::text::jsonb " + operator + " $2::text::jsonpath, false)"
		ownertest.Must(t, conn.QueryRow(t.Context(), query, string(encoded), path).Scan(&matches))
		return matches
	}
}

func TestPostgreSQLSelectsAsKubernetesDoes(t *testing.T) {
	matches := matcher(t, "@@")
	sets := []labels.Set{{}, {"a": ""}, {"a": "1"}, {"a": "10", "x.io/b": "c"}, {"a": "1.5"}, {"a": "b"}}
	for _, text := range []string{"", "a", "!a", "a=", "a=1", "a!=1", "a in (1,b)", "a notin (1,b)", "a>1", "a<10", "a,x.io/b==c"} {
		selector, err := pool.ParseSelector(text)
		ownertest.Must(t, err)
		for _, set := range sets {
			if got := matches(set, views.SelectorPath("$", selector)); got != selector.Matches(set) {
				t.Errorf("whether %q selects %v: got %v", text, set, got)
			}
		}
	}
}

func TestPostgreSQLToleratesAsKubernetesDoes(t *testing.T) {
	matches := matcher(t, "@?")
	taints := []*operatorpb.Taint{
		{Key: "a", Effect: "NoSchedule"},
		{Key: "a", Value: "v", Effect: "NoExecute"},
		{Key: "b", Value: "v", Effect: "NoSchedule"},
		{Key: "b", Effect: "PreferNoSchedule"},
	}
	for _, tolerations := range [][]*musterv1.Toleration{
		nil,
		{{Operator: "Exists"}},
		{{Operator: "Exists", Effect: "NoExecute"}},
		{{Key: "a", Operator: "Exists"}},
		{{Key: "a"}},
		{{Key: "a", Operator: "Equal", Value: "v"}, {Key: "b", Value: "v", Effect: "NoSchedule"}},
	} {
		for _, taint := range taints {
			node := []*operatorpb.Taint{taint}
			if got := matches(node, views.UntoleratedPath("$", tolerations)); got != (pool.Untolerated(node, tolerations) != nil) {
				t.Errorf("whether %v keeps away a pod with %v: got %v", taint, tolerations, got)
			}
		}
	}
}
