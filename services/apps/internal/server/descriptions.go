package server

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/apps/internal/store"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/appspec"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/paging"
	"example.com/muster/services/internal/server/service"
)

// ApplyDescriptions replaces them, all or none.
func (s *Server) ApplyDescriptions(ctx context.Context, req *musterv1.ApplyDescriptionsRequest) (*musterv1.ApplyDescriptionsResponse, error) {
	changes, err := s.describe(ctx, auth.CallerOf(ctx).Name, req.GetDryRun(), req.GetDescriptions()...)
	return &musterv1.ApplyDescriptionsResponse{Changes: changes}, err
}

func (s *Server) describe(
	ctx context.Context, by string, dryRun bool, descriptions ...*musterv1.Description,
) (edits []*musterv1.DescriptionEdit, err error) {
	for _, d := range descriptions {
		if err := appspec.CheckDescription(d); err != nil {
			return nil, service.Invalid(fmt.Errorf("description %.64q: %w", d.GetName(), err))
		}
	}
	err = s.writeOrTry(ctx, dryRun, func(tx *outbox.Tx) error {
		edits = nil
		for _, d := range descriptions {
			before, err := store.Description(ctx, tx, d.GetName())
			if err != nil {
				return err
			}
			edit := &musterv1.DescriptionEdit{Name: d.GetName(), Action: actionOf(before, d), Before: before, After: d}
			edits = append(edits, edit)
			if edit.GetAction() == fleet.ActionUnchanged {
				continue
			}
			if err := store.Describe(ctx, tx, d, safetext.Clean(by)); err != nil {
				return err
			}
		}
		return nil
	})
	return edits, err
}

func actionOf(before, after *musterv1.Description) string {
	switch empty := len(after.GetFacts().GetFields()) == 0; {
	case (before == nil && empty) || proto.Equal(before, after):
		return fleet.ActionUnchanged
	case before == nil:
		return fleet.ActionCreated
	case empty:
		return fleet.ActionDeleted
	}
	return fleet.ActionChanged
}

// ListDescriptions lists them by name.
func (s *Server) ListDescriptions(ctx context.Context, req *musterv1.ListDescriptionsRequest) (*musterv1.ListDescriptionsResponse, error) {
	if err := jobs.CheckText("backend", req.GetBackend()); err != nil {
		return nil, service.Invalid(err)
	}
	page, err := paging.New[*musterv1.DescriptionState]("descriptions", 1, req)
	if err != nil {
		return nil, err
	}
	found, err := store.Descriptions(ctx, s.Outbox.DB, req.GetBackend(), afterName(page.After), page.Limit())
	if err != nil {
		return nil, service.Unavailable(err)
	}
	page.AddAll(found, func(d *musterv1.DescriptionState) []string { return []string{d.GetDescription().GetName()} })
	return &musterv1.ListDescriptionsResponse{Descriptions: page.Items, NextPageToken: page.Next}, nil
}
