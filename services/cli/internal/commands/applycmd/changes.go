package applycmd

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/cli/internal/output"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/model/fleet"
)

// A change is the API's answer about one object, of the type M.
type change[M any] interface {
	GetName() string
	GetAction() string
	GetBefore() M
	GetAfter() M
}

// printChanges prints the changes to objects of one kind. flatten gives the lines that a dry run compares.
func printChanges[M any, C change[M]](a *applier, kind string, changes []C, flatten func(M) []string) {
	for _, c := range changes {
		a.printChange(kind+" "+c.GetName(), c.GetAction(), flatten(c.GetBefore()), flatten(c.GetAfter()))
	}
}

// printChange says what became of an object, or in a dry run how it would differ.
func (a *applier) printChange(what, action string, before, after []string) {
	out := a.cmd.OutOrStdout()
	if !a.dryRun || action == fleet.ActionUnchanged {
		fmt.Fprintln(out, command.Printable(what+" "+action))
		return
	}
	fmt.Fprintln(out, command.Printable(what+" would be "+action))
	only := func(sign string, lines, others []string) {
		for _, line := range lines {
			if !slices.Contains(others, line) {
				fmt.Fprintln(out, " ", sign, command.Printable(line))
			}
		}
	}
	only("-", before, after)
	only("+", after, before)
}

func flatten[M proto.Message](m M) []string { return output.Flatten(m) }

// flattenPool is like output.Flatten, but in the words of `muster pools`.
func flattenPool(p *musterv1.Pool) (lines []string) {
	add := func(name, value string) {
		if value != "" {
			lines = append(lines, name+": "+value)
		}
	}
	add("description", p.GetDescription())
	for _, backend := range p.GetBackends() {
		add("backend", backend)
	}
	add("selector", p.GetSelector())
	for _, t := range p.GetTolerations() {
		add("toleration", output.Toleration(t))
	}
	for _, platform := range p.GetPlatforms() {
		add("platform", platform.GetName())
		add("platform "+platform.GetName()+" selector", platform.GetSelector())
		for _, t := range platform.GetTolerations() {
			add("platform "+platform.GetName()+" toleration", output.Toleration(t))
		}
	}
	return lines
}
