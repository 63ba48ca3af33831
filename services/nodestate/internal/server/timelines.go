package server

import (
	"context"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/store"
)

// timelines implements TimelineService.
type timelines struct {
	musterv1.UnimplementedTimelineServiceServer
	db *database.DB
}

func (t timelines) ListTimelines(ctx context.Context, req *musterv1.ListTimelinesRequest) (*musterv1.ListTimelinesResponse, error) {
	page, err := store.Timelines(ctx, t.db, req)
	return page, service.Unavailable(err)
}

func (t timelines) ListOfflinePeriods(ctx context.Context, _ *musterv1.ListOfflinePeriodsRequest) (*musterv1.ListOfflinePeriodsResponse, error) {
	periods, err := store.OfflinePeriods(ctx, t.db)
	return &musterv1.ListOfflinePeriodsResponse{Periods: periods}, service.Unavailable(err)
}
