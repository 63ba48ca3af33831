package database

import (
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/muster/services/internal/base/times"
)

// Time is a timestamptz in UTC, whose zero value is NULL.
type Time time.Time

// ScanTimestamptz implements pgtype.TimestamptzScanner.
func (t *Time) ScanTimestamptz(v pgtype.Timestamptz) error {
	*t = Time(v.Time.UTC())
	return nil
}

// TimestamptzValue implements pgtype.TimestamptzValuer.
func (t Time) TimestamptzValue() (pgtype.Timestamptz, error) {
	return pgtype.Timestamptz{Time: time.Time(t), Valid: !time.Time(t).IsZero()}, nil
}

// TimeInto is a scan target that reads NULL as the zero time.
func TimeInto(t *time.Time) *Time { return (*Time)(t) }

// UUID is 16 bytes in a uuid column, which pgx would otherwise convert by reflection.
type UUID [16]byte

// ScanUUID implements pgtype.UUIDScanner.
func (u *UUID) ScanUUID(v pgtype.UUID) error {
	*u = v.Bytes
	return nil
}

// UUIDValue implements pgtype.UUIDValuer.
func (u UUID) UUIDValue() (pgtype.UUID, error) { return pgtype.UUID{Bytes: u, Valid: true}, nil }

// TimestampInto is a scan target that leaves a timestamp unset for NULL.
func TimestampInto(target **timestamppb.Timestamp) pgtype.TimestamptzScanner {
	return timestampScanner{target}
}

type timestampScanner struct{ target **timestamppb.Timestamp }

func (s timestampScanner) ScanTimestamptz(v pgtype.Timestamptz) error {
	*s.target = times.ToProto(v.Time)
	return nil
}
