package store

import (
	"context"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/views"
)

// AddSilence stores a silence that has been checked.
func AddSilence(ctx context.Context, q database.Querier, req *musterv1.CreateSilenceRequest, starts time.Time, by string) (*musterv1.Silence, error) {
	return views.ScanSilence(q.QueryRow(ctx, `
		INSERT INTO taskfailure.silences (backend, node, reason, created_by, starts_at, ends_at) VALUES ($1, $2, $3, $4, $5, $6)
		RETURNING `+views.SilenceColumns,
		req.GetBackend(), req.GetNode(), req.GetReason(), by, starts, starts.Add(req.GetDuration().AsDuration())).Scan)
}

// EndSilence ends a silence now, unless it has ended. It returns pgx.ErrNoRows if there is none with the id.
func EndSilence(ctx context.Context, q database.Querier, id string) (*musterv1.Silence, error) {
	return views.ScanSilence(q.QueryRow(ctx, `
		UPDATE taskfailure.silences SET starts_at = least(starts_at, now()), ends_at = least(ends_at, now()) WHERE id = $1
		RETURNING `+views.SilenceColumns, id).Scan)
}
