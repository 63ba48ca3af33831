package server

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/apps/internal/converge"
	"example.com/muster/services/apps/internal/store"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
)

const (
	busyRest, calmRest = 300 * time.Millisecond, 2 * time.Second
	// restPerApplication keeps steps to a small part of the time, however many applications there are.
	restPerApplication = 20 * time.Millisecond
	// gap is the time without a step that means an outage.
	gap = 30 * time.Second
)

// itself may cancel any queue's jobs.
var itself = auth.Caller{Name: registry.Apps, Role: auth.Admin}

// stepOne holds the application's lock while it speaks to the scheduler, so no two replicas give
// orders about it at once. A copy is committed a step before its job is submitted, so no job is ever unknown here.
func (s *Server) stepOne(ctx context.Context) (more bool, err error) {
	var name string
	err = s.Outbox.InTx(ctx, func(tx *outbox.Tx) error {
		h, err := store.HoldDue(ctx, tx)
		if more = h != nil; !more || err != nil {
			return err
		}
		name = h.Name
		view, briefs, err := s.survey(ctx, tx, h, h.Spec)
		if err != nil {
			return err
		}
		h.Observe(briefs, view.Now)
		if err := s.giveOrders(ctx, h); err != nil {
			return err
		}
		h.State = h.Step(view)
		rest, err := restAfter(ctx, tx, h)
		if err != nil {
			return err
		}
		tx.AfterCommit(s.hub.stirred.Raise)
		return h.Save(ctx, tx, rest)
	})
	if err != nil && name != "" {
		_ = store.Postpone(ctx, s.Outbox.DB, name, time.Second) // The first error says more.
		err = fmt.Errorf("application %s: %w", name, err)
	}
	return more, err
}

func restAfter(ctx context.Context, q database.Querier, h *store.Held) (time.Duration, error) {
	submit, cancel := h.Orders()
	if len(h.Edits) > 0 || slices.ContainsFunc(submit, func(c *converge.Copy) bool { return c.Job == "" }) ||
		slices.ContainsFunc(cancel, func(c *converge.Copy) bool { return c.Job != jobs.Stopping }) {
		return busyRest / 10, nil
	}
	if state := h.State.GetState(); state == converge.Changing || state == converge.Deleting {
		return busyRest, nil
	}
	count, err := store.Count(ctx, q)
	return max(calmRest, time.Duration(count)*restPerApplication), err
}

// survey looks at the world for a spec, and at more nodes than it names.
func (s *Server) survey(ctx context.Context, q database.Querier, h *store.Held, spec *musterv1.Application, more ...string) (converge.View, []*musterv1.JobBrief, error) {
	view := converge.View{AfterGap: h.Unseen > gap, Places: map[string][]*musterv1.Place{}, Descriptions: map[string]map[string]string{}}
	req := &musterv1.SurveyRequest{JobIds: xslices.Map(h.Copies, func(c *converge.Copy) string { return c.JobID }), Searches: h.Searches(spec, more...)}
	resp, err := s.scheduler.Survey(ctx, req, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return view, nil, err
	}
	needsFacts := false
	for i, c := range spec.GetComponents() {
		view.Places[c.GetName()], needsFacts = resp.GetPlaces()[i].GetPlaces(), needsFacts || c.GetPlacement().GetFacts() != ""
	}
	var descriptions []*musterv1.DescriptionState
	if needsFacts {
		descriptions, err = store.Descriptions(ctx, q, "", "", math.MaxInt32)
	}
	for _, d := range descriptions {
		view.Descriptions[d.GetDescription().GetName()] = converge.Flatten(d.GetDescription().GetFacts().AsMap())
	}
	view.Now = time.Now()
	return view, resp.GetJobs(), err
}

func (s *Server) giveOrders(ctx context.Context, h *store.Held) error {
	submit, cancel := h.Orders()
	for some := range slices.Chunk(cancel, jobs.MaxBatch) {
		chosen := &musterv1.JobSelection{Ids: xslices.Map(some, func(c *converge.Copy) string { return c.JobID })}
		if _, err := s.jobs.CancelJobs(auth.OnBehalfOf(ctx, itself), &musterv1.CancelJobsRequest{Jobs: chosen, Reason: "its application no longer wants it"}); err != nil {
			return err
		}
		for _, c := range some {
			c.Job = jobs.Stopping
		}
	}
	author := auth.Caller{Name: h.Author.Name, Role: h.Author.Role, Groups: h.Author.Groups}
	answers, err := s.submit(ctx, author, xslices.Map(submit, h.JobOf), false)
	for i, answer := range answers {
		if submit[i].Job, submit[i].Reason = jobs.Queued, answer.GetReason(); answer.GetOutcome() == jobs.Rejected {
			submit[i].Job = converge.Refused
		}
	}
	return err
}

// submit sends the jobs in as many requests as they need.
func (s *Server) submit(ctx context.Context, by auth.Caller, specs []*musterv1.JobSpec, dryRun bool) (answers []*musterv1.Submission, err error) {
	for len(specs) > 0 && err == nil {
		count := 0
		for bytes := 0; count < min(len(specs), jobs.MaxBatch) && bytes < jobs.MaxRequestBytes/2; count++ {
			bytes += proto.Size(specs[count])
		}
		var resp *musterv1.SubmitJobsResponse
		resp, err = s.jobs.SubmitJobs(auth.OnBehalfOf(ctx, by), &musterv1.SubmitJobsRequest{Jobs: specs[:count], DryRun: dryRun})
		answers, specs = append(answers, resp.GetSubmissions()...), specs[count:]
	}
	return answers, err
}

// refusal asks the scheduler why it would not take the jobs from the caller. It is -1 if it would.
func (s *Server) refusal(ctx context.Context, by auth.Caller, specs ...*musterv1.JobSpec) (index int, reason string, err error) {
	answers, err := s.submit(ctx, by, specs, true)
	if index = slices.IndexFunc(answers, func(a *musterv1.Submission) bool { return a.GetOutcome() == jobs.Rejected }); index >= 0 {
		reason = answers[index].GetReason()
	}
	return index, reason, err
}

func queueOf(app *musterv1.Application) string { return cmp.Or(app.GetQueue(), jobs.DefaultQueue) }
