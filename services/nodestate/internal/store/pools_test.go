package store_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/pool"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/store"
)

// membersOf makes p the only pool, and returns its nodes as HOSTNAME/PLATFORM.
func membersOf(t ownertest.T, tables *ownertest.Tables, p *musterv1.Pool) []string {
	t.Helper()
	ownertest.Must(t, pool.Check(p))
	ownertest.Must(t, tables.InTx(t.Context(), func(tx *outbox.Tx) error {
		_, err := store.ApplyPools(t.Context(), tx, &musterv1.ApplyPoolsRequest{Pools: []*musterv1.Pool{p}, Prune: true}, "test")
		return err
	}))
	members, err := database.Values[string](t.Context(), tables.DB, `SELECT hostname || '/' || platform FROM nodestate.v1_node_pools ORDER BY hostname, platform`)
	ownertest.Must(t, err)
	return append([]string{}, members...)
}

func tainted(backend, hostname string, taints ...*operatorpb.Taint) report.Report {
	return nodeReport(backend, 1, &operatorpb.UpdateNodeBody{Hostname: hostname, Taints: taints})
}

func TestOnlyHardTaintsKeepNodesOutOfAPool(t *testing.T) {
	tables := newTables(t)
	tables.Send(t,
		tainted("b", "n1", &operatorpb.Taint{Key: "k", Value: "v", Effect: "PreferNoSchedule"},
			&operatorpb.Taint{Key: "node.kubernetes.io/unreachable", Effect: "NoExecute"}),
		tainted("b", "n2", &operatorpb.Taint{Key: "k", Value: "v", Effect: "NoSchedule"}),
		tainted("b", "n3", &operatorpb.Taint{Key: "k", Value: "v", Effect: "NoExecute"}),
		tainted("b", "gone"), deletion("b", 2, "gone"), tainted("elsewhere", "n4"))
	for _, c := range []struct {
		tolerations []*musterv1.Toleration
		want        string
	}{
		{nil, "n1"},
		{[]*musterv1.Toleration{{Operator: "Exists"}}, "n1 n2 n3"},
		{[]*musterv1.Toleration{{Operator: "Exists", Effect: "NoSchedule"}}, "n1 n2"},
		{[]*musterv1.Toleration{{Operator: "Equal", Key: "k", Value: "x"}}, "n1"},
	} {
		members := membersOf(t, tables, &musterv1.Pool{Name: "p", Backends: []string{"b"}, Tolerations: c.tolerations})
		ownertest.Expect(t, fmt.Sprint("members with ", c.tolerations), c.want, strings.ReplaceAll(strings.Join(members, " "), "/default", ""))
	}
}

var (
	keys    = rapid.SampledFrom([]string{"a", "b", "example.com/c.d"})
	values  = rapid.SampledFrom([]string{"", "x", "X", "7", "08", "1e3", "true"})
	effects = []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}

	requirements = rapid.Custom(func(t *rapid.T) string {
		form := rapid.SampledFrom([]string{"K", "!K", "K=V", "K==V", "K!=V", "K in (V,x)", "K notin (V,7)", "K>7", "K<8"}).Draw(t, "form")
		return strings.NewReplacer("K", keys.Draw(t, "key"), "V", values.Draw(t, "value")).Replace(form)
	})
	tolerations = rapid.Custom(func(t *rapid.T) *musterv1.Toleration {
		toleration := &musterv1.Toleration{Operator: "Exists", Effect: rapid.SampledFrom(append([]string{""}, effects...)).Draw(t, "effect")}
		if form := rapid.SampledFrom([]string{"", "Equal", "Exists", "any key"}).Draw(t, "form"); form != "any key" {
			if toleration.Key, toleration.Operator = keys.Draw(t, "key"), form; form != "Exists" {
				toleration.Value = values.Draw(t, "value")
			}
		}
		return toleration
	})
	taints = rapid.Custom(func(t *rapid.T) *operatorpb.Taint {
		return &operatorpb.Taint{Key: keys.Draw(t, "key"), Value: values.Draw(t, "value"), Effect: rapid.SampledFrom(effects).Draw(t, "effect")}
	})
)

func kubernetesAdmits(selector labels.Selector, tolerations []*musterv1.Toleration, node *operatorpb.UpdateNodeBody) bool {
	for _, taint := range node.GetTaints() {
		tolerates := func(t *musterv1.Toleration) bool {
			toleration := corev1.Toleration{
				Key: t.GetKey(), Operator: corev1.TolerationOperator(t.GetOperator()), Value: t.GetValue(), Effect: corev1.TaintEffect(t.GetEffect()),
			}
			return toleration.ToleratesTaint(logr.Discard(), &corev1.Taint{Key: taint.GetKey(), Value: taint.GetValue(), Effect: corev1.TaintEffect(taint.GetEffect())}, false)
		}
		if taint.GetEffect() != "PreferNoSchedule" && !slices.ContainsFunc(tolerations, tolerates) {
			return false
		}
	}
	return selector.Matches(labels.Set(node.GetLabelFields()))
}

func TestPoolsMatchAsKubernetesDoes(t *testing.T) {
	tables := newTables(t)
	var (
		nodes   []*operatorpb.UpdateNodeBody
		reports []report.Report
	)
	for i := range 200 {
		node := &operatorpb.UpdateNodeBody{
			Hostname: fmt.Sprintf("n%03d", i), LabelFields: rapid.MapOf(keys, values).Example(i), Taints: rapid.SliceOfN(taints, 0, 2).Example(1000 + i),
		}
		nodes, reports = append(nodes, node), append(reports, nodeReport("b", 1, node))
	}
	tables.Send(t, reports...)
	rapid.Check(t, func(t *rapid.T) {
		shared, own := rapid.SliceOfN(requirements, 0, 1).Draw(t, "pool's"), rapid.SliceOfN(requirements, 0, 2).Draw(t, "platform's")
		platform := &musterv1.Platform{Name: "x", Selector: strings.Join(own, ","), Tolerations: rapid.SliceOfN(tolerations, 0, 2).Draw(t, "own")}
		p := &musterv1.Pool{
			Name: "p", Selector: strings.Join(shared, ","), Tolerations: rapid.SliceOfN(tolerations, 0, 2).Draw(t, "shared"), Platforms: []*musterv1.Platform{platform},
		}
		selector, err := labels.Parse(strings.Join(slices.Concat(shared, own), ","))
		ownertest.Must(t, err)
		want := []string{}
		for _, node := range nodes {
			if kubernetesAdmits(selector, slices.Concat(p.GetTolerations(), platform.GetTolerations()), node) {
				want = append(want, node.GetHostname()+"/x")
			}
		}
		ownertest.Expect(t, "members", want, membersOf(t, tables, p))
	})
}
