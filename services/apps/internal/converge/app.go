// Package converge decides which copies an application should have, one step at a time, from what
// the scheduler says of its jobs and nodes. It knows nothing of SQL, Kafka or gRPC.
package converge

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/jobs"
)

// An App is all that is known of one application.
type App struct {
	Spec     *musterv1.Application
	Version  int32
	Deleting bool
	Copies   []*Copy
	// Templates are the jobs that copies are made from, by digest.
	Templates map[string]*musterv1.JobSpec
	// Plan is nil unless one is running, or has just ended.
	Plan *Plan
	// Edits are the versions that have been made since it was loaded.
	Edits []Edit
}

// An Edit is one version.
type Edit struct {
	*musterv1.ApplicationVersion
	Spec *musterv1.Application
}

// A Copy is one component on one node. Its template never changes: a new copy replaces it.
type Copy struct {
	// Name is its job's.
	Name      string `json:"name"`
	JobID     string `json:"job_id"`
	Component string `json:"component"`
	Node      string `json:"node"`
	Template  string `json:"template"`
	Version   int32  `json:"version"`
	Wanted    bool   `json:"wanted"`
	// Leaving is for one that a plan will retire once all else has worked.
	Leaving bool `json:"leaving"`
	// Replaces is for one that a rollout made.
	Replaces bool `json:"replaces"`
	// Since starts the time that it has to become ready, and Proven says that it once did.
	Since  time.Time `json:"since"`
	Proven bool      `json:"proven"`

	// Job is its job's state, Refused, or empty if the scheduler does not have it.
	Job          string    `json:"job"`
	Attempt      int32     `json:"attempt"`
	Failures     int32     `json:"failures"`
	RunningSince time.Time `json:"running_since"`
	Actual       string    `json:"actual"`
	Reason       string    `json:"reason"`
}

// Refused is for a copy whose job the scheduler will not take.
const Refused = "refused"

// Edit makes a spec the newest version. It ends a plan that could still be undone.
func (a *App) Edit(spec *musterv1.Application, by, cause string, now time.Time) {
	a.abandonPlan(by + " changed the application meanwhile")
	a.Spec, a.Version = spec, a.Version+1
	a.Edits = append(a.Edits, Edit{&musterv1.ApplicationVersion{Version: a.Version, Time: timestamppb.New(now), By: by, Cause: cause}, spec})
}

// Delete has every copy retired.
func (a *App) Delete() {
	a.abandonPlan("the application was deleted")
	a.Deleting = true
}

// Template is the part of a component whose change needs new copies.
func Template(app *musterv1.Application, c *musterv1.Component) *musterv1.JobSpec {
	return &musterv1.JobSpec{
		Queue: cmp.Or(app.GetQueue(), jobs.DefaultQueue), JobSet: "app." + app.GetName(), Run: c.GetRun(), Resources: c.GetResources(),
		Priority: c.GetPriority(), Pool: c.GetPlacement().GetPool(), Tolerations: c.GetPlacement().GetTolerations(),
	}
}

// digest finds an equal template by comparing, since protobuf's bytes may differ between releases.
func (a *App) digest(c *musterv1.Component) string {
	template := Template(a.Spec, c)
	for digest, known := range a.Templates {
		if proto.Equal(known, template) {
			return digest
		}
	}
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(template) // It came from a message.
	sum := sha256.Sum256(encoded)
	digest := hex.EncodeToString(sum[:12])
	a.Templates[digest] = template
	return digest
}

// JobOf is what a copy is submitted as.
func (a *App) JobOf(c *Copy) *musterv1.JobSpec {
	job := proto.CloneOf(a.Templates[c.Template])
	job.Name, job.Service = c.Name, true
	job.Backend, job.Hostname, _ = strings.Cut(c.Node, "/")
	return job
}

func (a *App) add(component, digest, node string, now time.Time) *Copy {
	name, template := component+"."+strings.ToLower(rand.Text()[:12]), a.Templates[digest]
	c := &Copy{
		Name: name, JobID: jobs.ID(template.GetQueue(), template.GetJobSet(), name), Component: component, Node: node,
		Template: digest, Version: a.Version, Wanted: true, Since: now, Actual: pending,
	}
	a.Copies = append(a.Copies, c)
	return c
}

func (c *Copy) retire() { c.Wanted, c.Leaving, c.Actual, c.Reason = false, false, jobs.Stopping, "" }

func (c *Copy) hasJob() bool { return c.Job != "" && c.Job != Refused && !jobs.IsFinal(c.Job) }

func (a *App) wanted(component, node string) *Copy {
	if i := slices.IndexFunc(a.Copies, func(c *Copy) bool { return c.Wanted && c.Component == component && c.Node == node }); i >= 0 {
		return a.Copies[i]
	}
	return nil
}

// Orders lists the copies whose jobs are to be submitted, and to be cancelled. A copy waits for the
// one that it replaces, which may hold its ports and devices.
func (a *App) Orders() (submit, cancel []*Copy) {
	occupied := map[[2]string]bool{}
	for _, c := range a.Copies {
		if !c.Wanted && c.hasJob() {
			// One that is stopping may only be between attempts.
			occupied[[2]string{c.Component, c.Node}], cancel = true, append(cancel, c)
		}
	}
	for _, c := range a.Copies {
		if c.Wanted && (c.Job == "" || c.Job == Refused) && !occupied[[2]string{c.Component, c.Node}] {
			submit = append(submit, c)
		}
	}
	return submit, cancel
}
