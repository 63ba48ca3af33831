package pools_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/pool"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/nodestatetest"
	"example.com/muster/services/nodestate/internal/pools"
)

func TestMain(m *testing.M) { ownertest.Main(m) }

// membersOf makes p the only pool, and returns its nodes as HOSTNAME/PLATFORM.
func membersOf(t ownertest.T, tables *nodestatetest.Tables, p *musterv1.Pool) []string {
	t.Helper()
	server := &pools.Server{DB: tables.DB}
	_, err := server.ApplyPools(t.Context(), &musterv1.ApplyPoolsRequest{Pools: []*musterv1.Pool{p}, Prune: true})
	ownertest.Must(t, err)
	members, err := database.Values[string](t.Context(), tables.DB, `
		SELECT hostname || '/' || platform FROM nodestate.v1_node_pools ORDER BY hostname, platform`)
	ownertest.Must(t, err)
	return append([]string{}, members...)
}

func tainted(backend, hostname string, taints ...*operatorpb.Taint) report.Report {
	return nodestatetest.Report(backend, 1, &operatorpb.UpdateNodeBody{Hostname: hostname, Taints: taints})
}

func TestOnlyHardTaintsKeepNodesOutOfAPool(t *testing.T) {
	tables := nodestatetest.New(t)
	tables.Send(t,
		tainted("b", "n1", &operatorpb.Taint{Key: "k", Value: "v", Effect: "PreferNoSchedule"},
			&operatorpb.Taint{Key: "node.kubernetes.io/unreachable", Effect: "NoExecute"}),
		tainted("b", "n2", &operatorpb.Taint{Key: "k", Value: "v", Effect: "NoSchedule"}),
		tainted("b", "n3", &operatorpb.Taint{Key: "k", Value: "v", Effect: "NoExecute"}),
		tainted("b", "gone"), nodestatetest.Delete("b", 2, "gone"), tainted("elsewhere", "n4"))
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
		got := strings.ReplaceAll(strings.Join(members, " "), "/default", "")
		ownertest.Expect(t, fmt.Sprint("members with ", c.tolerations), c.want, got)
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
		effect := rapid.SampledFrom(append([]string{""}, effects...)).Draw(t, "effect")
		operator := rapid.SampledFrom([]string{"", "Equal", "Exists", "any key"}).Draw(t, "form")
		if operator == "any key" {
			return &musterv1.Toleration{Operator: "Exists", Effect: effect}
		}
		toleration := &musterv1.Toleration{Key: keys.Draw(t, "key"), Operator: operator, Effect: effect}
		if operator != "Exists" {
			toleration.Value = values.Draw(t, "value")
		}
		return toleration
	})
	taints = rapid.Custom(func(t *rapid.T) *operatorpb.Taint {
		return &operatorpb.Taint{
			Key:    keys.Draw(t, "key"),
			Value:  values.Draw(t, "value"),
			Effect: rapid.SampledFrom(effects).Draw(t, "effect"),
		}
	})
)

func TestPoolsMatchAsKubernetesDoes(t *testing.T) {
	tables := nodestatetest.New(t)
	var (
		nodes   []*operatorpb.UpdateNodeBody
		reports []report.Report
	)
	for i := range 200 {
		node := &operatorpb.UpdateNodeBody{
			Hostname:    fmt.Sprintf("n%03d", i),
			LabelFields: rapid.MapOf(keys, values).Example(i),
			Taints:      rapid.SliceOfN(taints, 0, 2).Example(1000 + i),
		}
		nodes = append(nodes, node)
		reports = append(reports, nodestatetest.Report("b", 1, node))
	}
	tables.Send(t, reports...)
	rapid.Check(t, func(t *rapid.T) {
		shared := rapid.SliceOfN(requirements, 0, 1).Draw(t, "pool's")
		own := rapid.SliceOfN(requirements, 0, 2).Draw(t, "platform's")
		platform := &musterv1.Platform{
			Name:        "x",
			Selector:    strings.Join(own, ","),
			Tolerations: rapid.SliceOfN(tolerations, 0, 2).Draw(t, "own"),
		}
		p := &musterv1.Pool{
			Name:        "p",
			Selector:    strings.Join(shared, ","),
			Tolerations: rapid.SliceOfN(tolerations, 0, 2).Draw(t, "shared"),
			Platforms:   []*musterv1.Platform{platform},
		}
		selector, err := labels.Parse(strings.Join(slices.Concat(shared, own), ","))
		ownertest.Must(t, err)
		want := []string{}
		for _, node := range nodes {
			// These are Kubernetes' own selectors and tolerations, where the view uses jsonpath.
			excluding := pool.Untolerated(node.GetTaints(), p.GetTolerations(), platform.GetTolerations())
			if excluding == nil && selector.Matches(labels.Set(node.GetLabelFields())) {
				want = append(want, node.GetHostname()+"/x")
			}
		}
		ownertest.Expect(t, "members", want, membersOf(t, tables, p))
	})
}

func TestApplyingSaysWhatChanges(t *testing.T) {
	server := &pools.Server{DB: nodestatetest.New(t).DB}
	apply := func(req *musterv1.ApplyPoolsRequest) (changes []string) {
		resp, err := server.ApplyPools(t.Context(), req)
		ownertest.Must(t, err)
		for _, change := range resp.GetChanges() {
			changes = append(changes, change.GetName()+" "+change.GetAction())
		}
		return changes
	}
	stored := func() (pools []string) {
		resp, err := server.ListPools(t.Context(), nil)
		ownertest.Must(t, err)
		for _, p := range resp.GetPools() {
			pools = append(pools, p.GetName()+":"+p.GetSelector())
		}
		return pools
	}
	apply(&musterv1.ApplyPoolsRequest{Pools: []*musterv1.Pool{{Name: "a"}, {Name: "b"}, {Name: "c"}}})

	listed := []*musterv1.Pool{{Name: "d"}, {Name: "b", Selector: "x"}, {Name: "c"}}
	req := &musterv1.ApplyPoolsRequest{Pools: listed, Prune: true, DryRun: true}
	want := []string{"d created", "b changed", "c unchanged", "a deleted"}
	ownertest.Expect(t, "the dry run's changes", want, apply(req))
	ownertest.Expect(t, "the pools after it", []string{"a:", "b:", "c:"}, stored())
	req.DryRun = false
	ownertest.Expect(t, "the changes", want, apply(req))
	ownertest.Expect(t, "the pools", []string{"b:x", "c:", "d:"}, stored())
}
