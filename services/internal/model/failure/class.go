// Package failure holds the classes of failure, and what follows from each.
package failure

import (
	"fmt"
	"slices"
	"strings"
)

// Classes of failure.
const (
	Stopped     = "stopped"
	Preempted   = "preempted"
	Evicted     = "evicted"
	NodeLost    = "node_lost"
	GPUFault    = "gpu_fault"
	Backend     = "backend"
	OutOfMemory = "out_of_memory"
	Image       = "image"
	Task        = "task"
)

// When says which failures of a class something holds for.
type When int

// The values of When.
const (
	Never When = iota
	// IfNodeAtFault is for those that the node's own trouble or refusal is behind.
	IfNodeAtFault
	// IfWidespread is for those that several teams or images have on one node.
	IfWidespread
	Always
)

// Retry says what a failure does to a job of Muster's that names no causes of its own.
type Retry int

// The values of Retry.
const (
	NotRetried Retry = iota
	Retried
	// RetriedFree does not use up an attempt, and no policy can refuse it.
	RetriedFree
)

// A Class says what follows from a kind of failure.
type Class struct {
	Name              string
	Incident          When
	CountsAgainstNode When
	Retry             Retry
}

// Classes is the one table of them.
var Classes = []Class{
	// The scheduler knows when it has stopped a task itself, so this retry is for a deletion from outside.
	{Stopped, Never, Never, Retried},
	{Preempted, Never, Never, RetriedFree},
	{Evicted, IfNodeAtFault, IfNodeAtFault, Retried},
	{NodeLost, Always, Always, Retried},
	{GPUFault, Always, Always, Retried},
	{Backend, IfNodeAtFault, IfNodeAtFault, Retried},
	{OutOfMemory, IfNodeAtFault, Never, NotRetried},
	{Image, Never, Never, NotRetried},
	{Task, IfNodeAtFault, IfWidespread, NotRetried},
}

// ClassOf returns the zero Class for a name that is none.
func ClassOf(name string) Class {
	if i := slices.IndexFunc(Classes, func(c Class) bool { return c.Name == name }); i >= 0 {
		return Classes[i]
	}
	return Class{}
}

// ClassNames lists the classes that are retried in one of the given ways, or with none given, all.
func ClassNames(retries ...Retry) (names []string) {
	for _, c := range Classes {
		if len(retries) == 0 || slices.Contains(retries, c.Retry) {
			names = append(names, c.Name)
		}
	}
	return names
}

// CheckClasses refuses a name that is not a class.
func CheckClasses(names ...string) error {
	for _, name := range names {
		if ClassOf(name).Name == "" {
			return fmt.Errorf("failure class %.64q is unknown; use one of %s", name, strings.Join(ClassNames(), ", "))
		}
	}
	return nil
}
