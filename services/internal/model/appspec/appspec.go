// Package appspec checks what people write of applications, plans and descriptions.
package appspec

import (
	"cmp"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fielderr"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/model/pool"
	"example.com/muster/services/internal/model/report"
)

// Limits, each far above real use.
const (
	maxBytes      = 1 << 20
	maxComponents = 100
	maxCopies     = 100_000
	maxActions    = 1000
	maxFactBytes  = 64 << 10
)

// What an action does.
const (
	Deploy     = "deploy"
	Move       = "move"
	Remove     = "remove"
	ChangeSpec = "change_spec"
)

// CheckNode checks a BACKEND/HOSTNAME.
func CheckNode(path, node string) error {
	backend, hostname, found := strings.Cut(node, "/")
	if !found {
		return fielderr.New(path, "%.70q must be BACKEND/HOSTNAME", node)
	}
	return fielderr.Wrap(path, cmp.Or(report.CheckName("the backend", backend), report.CheckName("the hostname", hostname)))
}

// Check returns a fielderr.Error for the first thing that is wrong with an application.
func Check(a *musterv1.Application) error {
	if err := cmp.Or(jobs.CheckName("name", a.GetName(), 63), jobs.CheckText("description", a.GetDescription()),
		jobs.CheckName("queue", cmp.Or(a.GetQueue(), jobs.DefaultQueue), 63)); err != nil {
		return err
	}
	if n := len(a.GetComponents()); n == 0 || n > maxComponents || proto.Size(a) > maxBytes {
		return fielderr.New("components", "list from 1 to %d, of at most 1 MiB together", maxComponents)
	}
	seen := map[string]bool{}
	for i, c := range a.GetComponents() {
		path := fmt.Sprintf("components[%d]", i)
		if seen[c.GetName()] {
			return fielderr.New(path+".name", "%s is the name of an earlier component", c.GetName())
		}
		if seen[c.GetName()] = true; c.GetRollout().GetBatch() < 0 {
			return fielderr.New(path+".rollout.batch", "must be 1 or more")
		}
		if err := cmp.Or(jobs.CheckName(path+".name", c.GetName(), 63), jobs.CheckWorkload(path+".run", c.GetRun()),
			jobs.CheckRequest(path+".resources", c.GetResources()), checkPlacement(path+".placement", c.GetPlacement()),
			jobs.CheckDuration(path+".rollout.ready_after", c.GetRollout().GetReadyAfter()),
			jobs.CheckDuration(path+".rollout.deadline", c.GetRollout().GetDeadline())); err != nil {
			return err
		}
	}
	return nil
}

func checkPlacement(path string, p *musterv1.Placement) error {
	ways := 0
	for _, set := range []bool{len(p.GetNodes()) > 0, p != nil && p.Count != nil, p.GetEveryNode()} {
		if set {
			ways++
		}
	}
	switch {
	case ways != 1:
		return fielderr.New(path, "needs exactly one of nodes, count and every_node")
	case p.GetCount() < 0 || p.GetCount() > maxCopies:
		return fielderr.New(path+".count", "must be from 0 to %d", maxCopies)
	case len(p.GetExcept()) > 0 && !p.GetEveryNode():
		return fielderr.New(path+".except", "goes only with every_node")
	case len(p.GetNodes()) > 0 && p.GetBackend()+p.GetSelector()+p.GetFacts() != "":
		return fielderr.New(path+".nodes", "names the nodes, so leave out backend, selector and facts")
	}
	_, badSelector := pool.ParseSelector(p.GetSelector())
	_, badFacts := pool.ParseSelector(p.GetFacts())
	return cmp.Or(checkNodes(path+".nodes", p.GetNodes()), checkNodes(path+".except", p.GetExcept()),
		fielderr.Wrap(path+".backend", report.CheckName("the name", cmp.Or(p.GetBackend(), "any"))), jobs.CheckName(path+".pool", cmp.Or(p.GetPool(), "any"), 63),
		fielderr.Wrap(path+".selector", badSelector), fielderr.Wrap(path+".facts", badFacts), pool.CheckTolerations(path+".tolerations", p.GetTolerations()))
}

func checkNodes(path string, nodes []string) error {
	seen := map[string]bool{}
	for i, node := range nodes {
		here := fmt.Sprintf("%s[%d]", path, i)
		if err := CheckNode(here, node); err != nil {
			return err
		} else if seen[node] {
			return fielderr.New(here, "%s is listed twice", node)
		}
		seen[node] = true
	}
	return nil
}

// CheckPlan is Check for what can be told of a plan without its application.
func CheckPlan(p *musterv1.Plan) error {
	if err := cmp.Or(jobs.CheckName("name", p.GetName(), 63), jobs.CheckName("application", p.GetApplication(), 63)); err != nil {
		return err
	}
	if p.GetVersion() < 1 {
		return fielderr.New("version", "is required: the application's version that the plan was made against")
	}
	if n := len(p.GetActions()); n == 0 || n > maxActions {
		return fielderr.New("actions", "list from 1 to %d", maxActions)
	}
	touched := map[[2]string]bool{}
	for i, a := range p.GetActions() {
		path := fmt.Sprintf("actions[%d]", i)
		if err := checkAction(path, a); err != nil {
			return err
		}
		for _, node := range []string{a.GetFrom(), a.GetTo()} {
			key := [2]string{a.GetComponent(), node}
			if node != "" && touched[key] {
				return fielderr.New(path, "the plan acts twice on %s at %s", a.GetComponent(), node)
			}
			touched[key] = true
		}
	}
	return nil
}

func checkAction(path string, a *musterv1.Action) error {
	type form struct {
		from, to, spec bool
		words          string
	}
	want, known := map[string]form{
		Deploy: {to: true, words: "to"}, Move: {from: true, to: true, words: "from and to"}, Remove: {from: true, words: "from"},
		ChangeSpec: {spec: true, words: "run, resources or both"},
	}[a.GetDo()]
	if !known {
		return fielderr.New(path+".do", "%.64q is not one of: deploy, move, remove, change_spec", a.GetDo())
	}
	if (form{a.GetFrom() != "", a.GetTo() != "", a.GetRun() != nil || len(a.GetResources()) > 0, want.words}) != want {
		return fielderr.New(path, "%s takes a component, %s, and nothing else", a.GetDo(), want.words)
	}
	if a.GetRun() != nil {
		if err := jobs.CheckWorkload(path+".run", a.GetRun()); err != nil {
			return err
		}
	}
	const anyNode = "any/any"
	return cmp.Or(jobs.CheckName(path+".component", a.GetComponent(), 63), jobs.CheckRequest(path+".resources", a.GetResources()),
		CheckNode(path+".from", cmp.Or(a.GetFrom(), anyNode)), CheckNode(path+".to", cmp.Or(a.GetTo(), anyNode)))
}

// CheckDescription is Check for a description.
func CheckDescription(d *musterv1.Description) error {
	if _, err := d.GetFacts().MarshalJSON(); proto.Size(d) > maxFactBytes || (d.GetFacts() != nil && err != nil) {
		return fielderr.New("facts", "must be what JSON can hold, and at most 64 KiB")
	}
	if strings.Contains(d.GetName(), "/") {
		return CheckNode("name", d.GetName())
	}
	return fielderr.Wrap("name", report.CheckName("the backend", d.GetName()))
}
