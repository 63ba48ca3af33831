package liveness

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/liveness/rule"
)

// Loop records that node-state is keeping up with its topics, and moves backends online or offline. Only a
// contact brings one online, and only a gateway's heartbeat lengthens a silence, so those wake it.
func (s *Server) Loop() loop.Loop {
	return loop.Loop{
		Action:   "keep up with the topics",
		Interval: s.Clock.OutageAfter / 3,
		Wake:     s.Heard,
		Pace:     min(time.Second, s.Clock.OutageAfter/4),
		Pass:     s.tick,
	}
}

// WakeFor has the loop run after the commit, if the reports could move a backend.
func (s *Server) WakeFor(tx *outbox.Tx, reports []report.Report) {
	if slices.ContainsFunc(reports, func(r report.Report) bool { return r.Contact != nil || r.Heartbeat != nil }) {
		tx.AfterCommit(s.Heard.Raise)
	}
}

func (s *Server) tick(ctx context.Context) (more bool, err error) {
	// A slow catch-up must fail: having read what Kafka held long ago is not keeping up.
	ctx, cancel := context.WithTimeout(ctx, s.Clock.OutageAfter)
	defer cancel()
	if err := s.CatchUp(ctx); err != nil {
		return false, err
	}
	var moved []rule.Backend
	err = s.DB.InTx(ctx, func(tx pgx.Tx) (err error) {
		if err := s.recordCaughtUp(ctx, tx); err != nil {
			return err
		}
		moved, err = s.moveBackends(ctx, tx)
		return err
	})
	if err != nil {
		return false, err
	}
	for _, b := range moved {
		s.Log.Info("a backend's state changed", "backend", b.Name, "online", b.Online)
	}
	return false, nil
}

func (s *Server) recordCaughtUp(ctx context.Context, tx pgx.Tx) error {
	var (
		reading rule.Reading
		now     time.Time
	)
	columns := database.Columns{"since": &reading.Since, "checked_at": &reading.CheckedAt, "now()": &now}
	if err := database.One(ctx, tx, columns, `SELECT {columns} FROM nodestate.reading FOR UPDATE`); err != nil {
		return err
	}
	reading = s.Clock.CaughtUp(reading, now)
	_, err := tx.Exec(ctx, `UPDATE nodestate.reading SET since = @since, checked_at = @checked_at`,
		database.Args{"since": reading.Since, "checked_at": reading.CheckedAt})
	return err
}

// window returns the time for which Muster has been listening, and the time now. Every timer goes by
// the database's clock, so that replicas agree.
func (s *Server) window(ctx context.Context, q database.Querier) (w rule.Window, now time.Time, err error) {
	var (
		reading  rule.Reading
		gateway  rule.Gateway
		gateways []rule.Gateway
	)
	columns := database.Columns{
		"now()":           &now,
		"r.since":         &reading.Since,
		"r.checked_at":    &reading.CheckedAt,
		"g.first_seen_at": database.TimeInto(&gateway.FirstSeenAt),
		"g.last_seen_at":  database.TimeInto(&gateway.LastSeenAt),
		"g.beat_at":       database.TimeInto(&gateway.BeatAt),

		"coalesce(g.beat_interval, '0')": &gateway.BeatInterval,
	}
	// With no gateways there is still one row. Its gateway is zero, and so is down.
	err = database.ForEach(ctx, q, columns, `SELECT {columns} FROM nodestate.reading r LEFT JOIN nodestate.gateways g ON true`,
		nil, func() error {
			gateways = append(gateways, gateway)
			return nil
		})
	return s.Clock.Window(reading, gateways, now), now, err
}

// backendColumns reads the table backends, which the query must name b.
func backendColumns(b *rule.Backend) database.Columns {
	return database.Columns{
		"b.name":                   &b.Name,
		"b.online":                 &b.Online,
		"b.online_since":           &b.OnlineSince,
		"b.last_heard_at":          &b.LastHeardAt,
		"b.retired_at IS NOT NULL": &b.Retired,
		"b.clock_doubted_until":    database.TimeInto(&b.ClockDoubtedUntil),
		"b.mass_unready_at":        database.TimeInto(&b.MassUnreadyAt),
	}
}

// moveBackends moves backends online or offline. It returns those that moved, as they now are.
func (s *Server) moveBackends(ctx context.Context, tx pgx.Tx) ([]rule.Backend, error) {
	w, now, err := s.window(ctx, tx)
	if err != nil {
		return nil, err
	}
	// toMove returns the names of the backends, among those that a query reads, that are in the wrong state.
	toMove := func(sql string, args pgx.QueryRewriter) (names []string, err error) {
		var b rule.Backend
		err = database.ForEach(ctx, tx, backendColumns(&b), sql, args, func() error {
			if s.Clock.IsOnline(b, w, now) != b.Online {
				names = append(names, b.Name)
			}
			return nil
		})
		return names, err
	}
	names, err := toMove(`SELECT {columns} FROM nodestate.backends b`, nil)
	if err != nil || len(names) == 0 {
		return nil, err
	}
	// A contact may have been written since, so they are checked again under a lock. One that is being
	// written now is left for the next tick.
	names, err = toMove(`SELECT {columns} FROM nodestate.backends b WHERE name = ANY(@names) FOR UPDATE SKIP LOCKED`,
		database.Args{"names": names})
	if err != nil {
		return nil, err
	}

	// An offline period runs from the last contact before the silence to the first after it.
	var (
		b     rule.Backend
		moved []rule.Backend
	)
	err = database.ForEach(ctx, tx, backendColumns(&b), `
		WITH moved AS (
			UPDATE nodestate.backends SET online = NOT online, online_since = now() WHERE name = ANY(@names) RETURNING *
		), opened AS (
			INSERT INTO nodestate.offline_periods (backend, began_at)
			SELECT name, date_trunc('second', last_heard_at) FROM moved WHERE NOT online
			ON CONFLICT (backend, began_at) DO UPDATE SET ended_at = NULL
		), closed AS (
			UPDATE nodestate.offline_periods p SET ended_at = date_trunc('second', last_heard_at)
			FROM moved WHERE online AND p.backend = name AND p.ended_at IS NULL
		)
		SELECT {columns} FROM moved b`,
		database.Args{"names": names}, func() error {
			moved = append(moved, b)
			return nil
		})
	return moved, err
}

// ListOfflinePeriods lists, for the usage service, the periods in which backends have been offline.
func (s *Server) ListOfflinePeriods(ctx context.Context, _ *musterv1.ListOfflinePeriodsRequest) (*musterv1.ListOfflinePeriodsResponse, error) {
	columnsOf := func(p *musterv1.OfflinePeriod) database.Columns {
		return database.Columns{
			"backend":  &p.Backend,
			"began_at": database.TimestampInto(&p.StartTime),
			"ended_at": database.TimestampInto(&p.EndTime),
		}
	}
	periods, err := database.All(ctx, s.DB, columnsOf, `SELECT {columns} FROM nodestate.v1_offline_periods`)
	return &musterv1.ListOfflinePeriodsResponse{Periods: periods}, service.Unavailable(err)
}
