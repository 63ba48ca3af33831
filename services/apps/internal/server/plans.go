package server

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/apps/internal/store"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/appspec"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
)

func conceal(plan *musterv1.PlanState) *musterv1.PlanState {
	for _, action := range plan.GetPlan().GetActions() {
		action.Run = store.WithoutSecrets(action.GetRun())
	}
	return plan
}

// SubmitPlan judges a plan under its application's lock, so of two against one version, one wins.
func (s *Server) SubmitPlan(ctx context.Context, req *musterv1.SubmitPlanRequest) (*musterv1.SubmitPlanResponse, error) {
	plan, caller, resp := req.GetPlan(), auth.CallerOf(ctx), &musterv1.SubmitPlanResponse{}
	if err := appspec.CheckPlan(plan); err != nil {
		return nil, service.Invalid(err)
	}
	err := s.tryOrWrite(ctx, req.GetDryRun(), func(tx *outbox.Tx) error {
		return s.edit(ctx, tx, caller, plan.GetApplication(), func(h *store.Held) (bool, error) {
			switch known, err := store.Plans(ctx, tx, h.Name, plan.GetName()); {
			case err != nil:
				return false, err
			case len(known) > 0 && proto.Equal(known[0].GetPlan(), plan):
				resp.State = known[0]
				return false, nil
			case len(known) > 0:
				return false, status.Errorf(codes.AlreadyExists, "%s already has a different plan named %s", h.Name, plan.GetName())
			}
			if err := cmp.Or(beingDeleted(h), conflict(ctx, tx, h, plan)); err != nil {
				return false, err
			}
			if err := s.accept(ctx, tx, caller, h, plan); err != nil {
				return false, err
			}
			resp.State = proto.CloneOf(h.Plan.PlanState)
			return true, nil
		})
	})
	conceal(resp.GetState())
	return resp, err
}

func conflict(ctx context.Context, q database.Querier, h *store.Held, plan *musterv1.Plan) error {
	if plan.GetVersion() != h.Version {
		versions, err := store.Versions(ctx, q, h.Name)
		if err != nil {
			return err
		}
		return status.Errorf(codes.Aborted, "plan %s was made against version %d of %s, which is now at version %d (%s, by %s); look again, and make a new plan",
			plan.GetName(), plan.GetVersion(), h.Name, h.Version, versions[0].GetCause(), versions[0].GetBy())
	}
	if h.Plan != nil {
		return status.Errorf(codes.Aborted, "plan %s by %s is still running; wait until it has ended", h.Plan.GetPlan().GetName(), h.Plan.GetBy())
	}
	return nil
}

func (s *Server) accept(ctx context.Context, q database.Querier, caller auth.Caller, h *store.Held, plan *musterv1.Plan) error {
	refuse := func(err error) error {
		if err == nil {
			return nil
		}
		return status.Errorf(codes.FailedPrecondition, "plan %s is refused: %v", plan.GetName(), err)
	}
	after, err := h.Rewrite(plan)
	if err != nil {
		return refuse(err)
	}
	targets := slices.DeleteFunc(xslices.Map(plan.GetActions(), (*musterv1.Action).GetTo), func(node string) bool { return node == "" })
	view, _, err := s.survey(ctx, q, h, after, targets...)
	if err := cmp.Or(err, s.admit(ctx, caller, after)); err != nil {
		return err
	}
	return refuse(h.Accept(plan, after, safetext.Clean(caller.Name), view))
}

// GetPlan returns one of an application's last twenty.
func (s *Server) GetPlan(ctx context.Context, req *musterv1.GetPlanRequest) (*musterv1.GetPlanResponse, error) {
	if err := cmp.Or(jobs.CheckName("application", req.GetApplication(), 63), jobs.CheckName("name", req.GetName(), 63)); err != nil {
		return nil, service.Invalid(err)
	}
	found, err := store.Plans(ctx, s.Outbox.DB, req.GetApplication(), req.GetName())
	if len(found) == 0 {
		return nil, cmp.Or(service.Unavailable(err), status.Errorf(codes.NotFound, "%s has no plan %s", req.GetApplication(), req.GetName()))
	}
	return &musterv1.GetPlanResponse{State: conceal(found[0])}, nil
}
