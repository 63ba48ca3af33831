// Package appspec validates the applications, plans and descriptions that users submit.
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
	err := cmp.Or(
		jobs.CheckName("name", a.GetName(), jobs.MaxNameBytes),
		jobs.CheckText("description", a.GetDescription()),
		jobs.Optional(a.GetQueue(), jobs.CheckName("queue", a.GetQueue(), jobs.MaxNameBytes)))
	if err != nil {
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
		seen[c.GetName()] = true
		if err := checkComponent(path, c); err != nil {
			return err
		}
	}
	return nil
}

func checkComponent(path string, c *musterv1.Component) error {
	if c.GetRollout().GetBatch() < 0 {
		return fielderr.New(path+".rollout.batch", "must be 1 or more")
	}
	return cmp.Or(
		jobs.CheckName(path+".name", c.GetName(), jobs.MaxNameBytes),
		jobs.CheckWorkload(path+".run", c.GetRun()),
		jobs.CheckRequest(path+".resources", c.GetResources()),
		checkPlacement(path+".placement", c.GetPlacement()),
		jobs.CheckDuration(path+".rollout.ready_after", c.GetRollout().GetReadyAfter()),
		jobs.CheckDuration(path+".rollout.deadline", c.GetRollout().GetDeadline()))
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
	return cmp.Or(
		checkNodes(path+".nodes", p.GetNodes()),
		checkNodes(path+".except", p.GetExcept()),
		jobs.Optional(p.GetBackend(), fielderr.Wrap(path+".backend", report.CheckName("the name", p.GetBackend()))),
		jobs.Optional(p.GetPool(), jobs.CheckName(path+".pool", p.GetPool(), jobs.MaxNameBytes)),
		fielderr.Wrap(path+".selector", badSelector),
		fielderr.Wrap(path+".facts", badFacts),
		pool.CheckTolerations(path+".tolerations", p.GetTolerations()))
}

func checkNodes(path string, nodes []string) error {
	seen := map[string]bool{}
	for i, node := range nodes {
		here := fmt.Sprintf("%s[%d]", path, i)
		if err := CheckNode(here, node); err != nil {
			return err
		}
		if seen[node] {
			return fielderr.New(here, "%s is listed twice", node)
		}
		seen[node] = true
	}
	return nil
}

// CheckPlan checks as much of a plan as can be checked without its application.
func CheckPlan(p *musterv1.Plan) error {
	err := cmp.Or(
		jobs.CheckName("name", p.GetName(), jobs.MaxNameBytes),
		jobs.CheckName("application", p.GetApplication(), jobs.MaxNameBytes))
	if err != nil {
		return err
	}
	if p.GetVersion() < 1 {
		return fielderr.New("version", "is required: the application's version that the plan was made against")
	}
	if n := len(p.GetActions()); n == 0 || n > maxActions {
		return fielderr.New("actions", "list from 1 to %d", maxActions)
	}
	type target struct{ component, node string }
	touched := map[target]bool{}
	for i, a := range p.GetActions() {
		path := fmt.Sprintf("actions[%d]", i)
		if err := checkAction(path, a); err != nil {
			return err
		}
		for _, node := range []string{a.GetFrom(), a.GetTo()} {
			key := target{a.GetComponent(), node}
			if node != "" && touched[key] {
				return fielderr.New(path, "the plan acts twice on %s at %s", a.GetComponent(), node)
			}
			touched[key] = true
		}
	}
	return nil
}

// actionFields says which of an action's fields are set. spec stands for run or resources.
type actionFields struct{ from, to, spec bool }

// actionForms holds the fields that each kind of action takes, and how an error names them.
var actionForms = map[string]struct {
	fields actionFields
	text   string
}{
	Deploy:     {actionFields{to: true}, "to"},
	Move:       {actionFields{from: true, to: true}, "from and to"},
	Remove:     {actionFields{from: true}, "from"},
	ChangeSpec: {actionFields{spec: true}, "run, resources or both"},
}

func checkAction(path string, a *musterv1.Action) error {
	form, known := actionForms[a.GetDo()]
	if !known {
		return fielderr.New(path+".do", "%.64q is not one of: deploy, move, remove, change_spec", a.GetDo())
	}
	given := actionFields{from: a.GetFrom() != "", to: a.GetTo() != "", spec: a.GetRun() != nil || len(a.GetResources()) > 0}
	if given != form.fields {
		return fielderr.New(path, "%s takes a component, %s, and nothing else", a.GetDo(), form.text)
	}
	if a.GetRun() != nil {
		if err := jobs.CheckWorkload(path+".run", a.GetRun()); err != nil {
			return err
		}
	}
	return cmp.Or(
		jobs.CheckName(path+".component", a.GetComponent(), jobs.MaxNameBytes),
		jobs.CheckRequest(path+".resources", a.GetResources()),
		jobs.Optional(a.GetFrom(), CheckNode(path+".from", a.GetFrom())),
		jobs.Optional(a.GetTo(), CheckNode(path+".to", a.GetTo())))
}

// CheckDescription checks the facts of a backend or a node, and its name.
func CheckDescription(d *musterv1.Description) error {
	_, err := d.GetFacts().MarshalJSON()
	if proto.Size(d) > maxFactBytes || (d.GetFacts() != nil && err != nil) {
		return fielderr.New("facts", "must be what JSON can hold, and at most 64 KiB")
	}
	if strings.Contains(d.GetName(), "/") {
		return CheckNode("name", d.GetName())
	}
	return fielderr.Wrap("name", report.CheckName("the backend", d.GetName()))
}
