package liveness

import (
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/nodestate/internal/liveness/rule"
)

const maxClockSkew = 100 * 365 * 24 * time.Hour

// storedSkew is nil for a duration that is not set.
func storedSkew(d *durationpb.Duration) *time.Duration {
	if d == nil {
		return nil
	}
	return new(min(max(d.AsDuration(), -maxClockSkew), maxClockSkew).Truncate(time.Microsecond))
}

// queueMessageClock keeps what the newest contact with a message says of the backend's clock, and the
// offset that was found last.
func queueMessageClock(statements *pgx.Batch, r report.Report) {
	clock := r.Contact.GetMessageClock()
	if clock == nil {
		return
	}
	statements.Queue(`
		UPDATE nodestate.backends SET message_skew = @skew, message_skew_at = @received_at,
			clock_doubted_until = CASE WHEN @doubted THEN @doubt_ends_at WHEN clock_doubted_until > @received_at THEN @received_at
				ELSE clock_doubted_until END
		WHERE name = @backend AND coalesce(message_skew_at, '-infinity') <= @received_at`,
		database.Args{
			"backend":       r.Backend,
			"received_at":   r.Received,
			"skew":          storedSkew(clock.GetSkew()),
			"doubted":       clock.GetDoubted(),
			"doubt_ends_at": r.Received.Add(rule.DoubtLasts),
		})
	offset := clock.GetOffset()
	if offset.GetOffset() == nil || !offset.GetFoundAt().IsValid() {
		return
	}
	statements.Queue(`
		UPDATE nodestate.backends SET clock_offset = @offset, clock_offset_at = @found_at
		WHERE name = @backend AND coalesce(clock_offset_at, '-infinity') < @found_at`,
		database.Args{
			"backend":  r.Backend,
			"offset":   storedSkew(offset.GetOffset()),
			"found_at": times.Earliest(offset.GetFoundAt().AsTime(), r.Received),
		})
}

// queueClockOffsets returns a map that the batch fills, by backend, with the offsets that gateways have found.
func queueClockOffsets(queries *pgx.Batch) map[string]*musterv1.ClockOffset {
	type backendOffset struct {
		Name          string
		ClockOffset   time.Duration
		ClockOffsetAt time.Time
	}
	const sql = `SELECT name, clock_offset, clock_offset_at FROM nodestate.backends WHERE clock_offset IS NOT NULL AND retired_at IS NULL`
	all := map[string]*musterv1.ClockOffset{}
	queueForEach(queries, sql, func(b backendOffset) {
		all[b.Name] = &musterv1.ClockOffset{Offset: durationpb.New(b.ClockOffset), FoundAt: times.ToProto(b.ClockOffsetAt)}
	})
	return all
}
