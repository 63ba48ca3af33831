package server

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/apps/internal/converge"
	"example.com/muster/services/apps/internal/store"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/appspec"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/server/watch"
)

// What became of something that was applied.
const created, changed, unchanged, deleted = "created", "changed", "unchanged", "deleted"

func notFound(name string) error {
	return status.Errorf(codes.NotFound, "there is no application %.64q; `muster apps` lists them", name)
}

// permit refuses the caller an application in a queue that is not open to them.
func (s *Server) permit(ctx context.Context, caller auth.Caller, app *musterv1.Application) error {
	if caller.IsAdmin() {
		return nil
	}
	i, reason, err := s.refusal(ctx, caller, &musterv1.JobSpec{Queue: queueOf(app), Run: &musterv1.Workload{Command: []string{"true"}}})
	if i >= 0 {
		return status.Errorf(codes.PermissionDenied, "application %s: %s", app.GetName(), reason)
	}
	return err
}

// admit refuses a spec whose jobs the scheduler would.
func (s *Server) admit(ctx context.Context, caller auth.Caller, app *musterv1.Application) error {
	var specs []*musterv1.JobSpec
	for _, c := range app.GetComponents() {
		specs = append(specs, converge.Template(app, c))
	}
	i, reason, err := s.refusal(ctx, caller, specs...)
	if i >= 0 {
		return status.Errorf(codes.FailedPrecondition, "application %s: components[%d]: %s", app.GetName(), i, reason)
	}
	return err
}

// edit holds an application that the caller may change, and saves it afterwards unless told not to.
func (s *Server) edit(ctx context.Context, tx *outbox.Tx, caller auth.Caller, name string, change func(*store.Held) (save bool, err error)) error {
	h, err := store.Hold(ctx, tx, safetext.Clean(name))
	if h == nil || err != nil {
		return cmp.Or(err, notFound(name))
	}
	if h.Version > 0 {
		if err := s.permit(ctx, caller, h.Spec); err != nil {
			return err
		}
	}
	if save, err := change(h); !save || err != nil {
		return err
	}
	if h.State.State, h.State.Reason = converge.Deleting, ""; !h.Deleting {
		h.State.State, h.Author = converge.Changing, store.Author{Name: safetext.Clean(caller.Name), Role: caller.Role, Groups: caller.Groups}
	}
	return h.Save(ctx, tx, -time.Hour)
}

func beingDeleted(h *store.Held) error {
	if !h.Deleting {
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "application %s is being deleted; wait until it has gone", h.Name)
}

var errDryRun = status.Error(codes.Canceled, "only a dry run")

// tryOrWrite rolls a dry run back.
func (s *Server) tryOrWrite(ctx context.Context, dryRun bool, work func(*outbox.Tx) error) error {
	tried := false
	err := s.write(ctx, func(tx *outbox.Tx) error {
		err := work(tx)
		if tried = dryRun && err == nil; tried {
			return errDryRun
		}
		return err
	})
	if tried {
		return nil
	}
	return err
}

// ApplyApplications stores the specs. Their copies follow in steps.
func (s *Server) ApplyApplications(ctx context.Context, req *musterv1.ApplyApplicationsRequest) (*musterv1.ApplyApplicationsResponse, error) {
	changes, err := s.apply(ctx, auth.CallerOf(ctx), req.GetDryRun(), req.GetApplications()...)
	return &musterv1.ApplyApplicationsResponse{Changes: changes}, err
}

func (s *Server) apply(ctx context.Context, caller auth.Caller, dryRun bool, specs ...*musterv1.Application) (edits []*musterv1.ApplicationEdit, err error) {
	// Locks are taken in order of name.
	slices.SortFunc(specs, func(a, b *musterv1.Application) int { return strings.Compare(a.GetName(), b.GetName()) })
	for i, spec := range specs {
		if err := appspec.Check(spec); err != nil {
			return nil, service.Invalid(fmt.Errorf("application %.64q: %w", spec.GetName(), err))
		} else if i > 0 && specs[i-1].GetName() == spec.GetName() {
			return nil, service.Invalid(fmt.Errorf("application %s is given twice", spec.GetName()))
		} else if err := s.admit(ctx, caller, spec); err != nil {
			return nil, err
		}
	}
	err = s.tryOrWrite(ctx, dryRun, func(tx *outbox.Tx) error {
		edits = nil
		for _, spec := range specs {
			edit, err := s.applyOne(ctx, tx, caller, spec)
			if edits = append(edits, edit); err != nil {
				return err
			}
		}
		count, err := store.Count(ctx, tx)
		if count > s.settings.MaxApplications && slices.ContainsFunc(edits, func(e *musterv1.ApplicationEdit) bool { return e.GetAction() == created }) {
			return status.Errorf(codes.ResourceExhausted, "there may be %d applications, which is --max-applications", s.settings.MaxApplications)
		}
		return err
	})
	return edits, err
}

func (s *Server) applyOne(ctx context.Context, tx *outbox.Tx, caller auth.Caller, spec *musterv1.Application) (*musterv1.ApplicationEdit, error) {
	edit := &musterv1.ApplicationEdit{Name: spec.GetName(), Action: created, After: spec}
	if err := store.Reserve(ctx, tx, spec.GetName()); err != nil {
		return nil, err
	}
	return edit, s.edit(ctx, tx, caller, spec.GetName(), func(h *store.Held) (bool, error) {
		if h.Version > 0 {
			edit.Action, edit.Before = changed, h.Spec
		}
		if proto.Equal(h.Spec, spec) {
			edit.Action = unchanged
		} else {
			h.Edit(spec, safetext.Clean(caller.Name), "applied", time.Now())
		}
		edit.Version = h.Version
		return edit.GetAction() != unchanged, beingDeleted(h)
	})
}

// RollBackApplication applies an earlier version again.
func (s *Server) RollBackApplication(ctx context.Context, req *musterv1.RollBackApplicationRequest) (*musterv1.RollBackApplicationResponse, error) {
	caller, resp := auth.CallerOf(ctx), &musterv1.RollBackApplicationResponse{}
	return resp, s.write(ctx, func(tx *outbox.Tx) error {
		return s.edit(ctx, tx, caller, req.GetName(), func(h *store.Held) (bool, error) {
			version := cmp.Or(req.GetToVersion(), h.Version-1)
			spec, err := store.Spec(ctx, tx, h.Name, version)
			if spec == nil {
				return false, cmp.Or(err, status.Errorf(codes.NotFound, "%s has no version %d; `muster apps describe` lists those that are kept", h.Name, version))
			}
			h.Edit(spec, safetext.Clean(caller.Name), fmt.Sprint("rolled back to version ", version), time.Now())
			resp.Version = h.Version
			return true, cmp.Or(beingDeleted(h), s.admit(ctx, caller, spec))
		})
	})
}

// DeleteApplication starts to remove its components from every node.
func (s *Server) DeleteApplication(ctx context.Context, req *musterv1.DeleteApplicationRequest) (*musterv1.DeleteApplicationResponse, error) {
	return &musterv1.DeleteApplicationResponse{}, s.delete(ctx, auth.CallerOf(ctx), req.GetName())
}

func (s *Server) delete(ctx context.Context, caller auth.Caller, name string) error {
	return s.write(ctx, func(tx *outbox.Tx) error {
		return s.edit(ctx, tx, caller, name, func(h *store.Held) (bool, error) {
			h.Delete()
			return true, nil
		})
	})
}

// ListApplications lists them by name.
func (s *Server) ListApplications(ctx context.Context, req *musterv1.ListApplicationsRequest) (*musterv1.ListApplicationsResponse, error) {
	found, next, err := page(req, "applications", []string{""},
		func(after []string, limit int) ([]*musterv1.ApplicationState, error) {
			return store.States(ctx, s.Outbox.DB, "", after[0], limit)
		},
		func(_ int, a *musterv1.ApplicationState) []string { return []string{a.GetApplication().GetName()} })
	return &musterv1.ListApplicationsResponse{Applications: found, NextPageToken: next}, err
}

// GetApplication returns one, with its history.
func (s *Server) GetApplication(ctx context.Context, req *musterv1.GetApplicationRequest) (*musterv1.GetApplicationResponse, error) {
	name, db := req.GetName(), s.Outbox.DB
	if jobs.CheckName("name", name, 63) != nil {
		return nil, notFound(name)
	}
	found, err := store.States(ctx, db, name, "", 1)
	if len(found) == 0 {
		return nil, cmp.Or(service.Unavailable(err), notFound(name))
	}
	state := found[0]
	versions, noVersions := store.Versions(ctx, db, name)
	plans, noPlans := store.Plans(ctx, db, name, "")
	if caller := auth.ActingFor(ctx); caller.IsOperator() && s.permit(ctx, caller, state.GetApplication()) == nil {
		var whole *musterv1.Application
		whole, err = store.Spec(ctx, db, name, state.GetVersion())
		state.Application = cmp.Or(whole, state.GetApplication())
	}
	for _, plan := range plans {
		conceal(plan)
	}
	return &musterv1.GetApplicationResponse{State: state, Versions: versions, Plans: plans}, service.Unavailable(cmp.Or(err, noVersions, noPlans))
}

// WatchApplications streams app-changes.
func (s *Server) WatchApplications(req *musterv1.WatchApplicationsRequest, stream musterv1.AppService_WatchApplicationsServer) error {
	wanted := func(c *musterv1.ApplicationChange) bool {
		return watch.Allows(req.GetName(), c.GetState().GetApplication().GetName())
	}
	return watch.Follow(stream.Context(), s.feed, req.GetResumeToken(), wanted, func(changes []*musterv1.ApplicationChange, token string) error {
		return stream.Send(&musterv1.WatchApplicationsResponse{Changes: changes, ResumeToken: token})
	})
}

// ListCopies lists them by application and node.
func (s *Server) ListCopies(ctx context.Context, req *musterv1.ListCopiesRequest) (*musterv1.ListCopiesResponse, error) {
	if err := cmp.Or(jobs.CheckText("application", req.GetApplication()), jobs.CheckText("node", req.GetNode())); err != nil {
		return nil, service.Invalid(err)
	}
	found, next, err := page(req, "copies", []string{"", "", ""},
		func(after []string, limit int) ([]*musterv1.Copy, error) {
			return store.Copies(ctx, s.Outbox.DB, req, after, limit)
		},
		func(_ int, c *musterv1.Copy) []string { return []string{c.GetApplication(), c.GetNode(), c.GetJobId()} })
	return &musterv1.ListCopiesResponse{Copies: found, NextPageToken: next}, err
}
