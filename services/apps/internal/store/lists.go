package store

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/storage/database"
)

// collect scans each row into one message, of which it keeps a copy.
func collect[M proto.Message](ctx context.Context, q database.Querier, m M, targets []any, sql string, args ...any) (found []M, err error) {
	err = database.Each(ctx, q, sql, args, targets, func() error {
		found = append(found, proto.CloneOf(m))
		return nil
	})
	return found, err
}

// timestamp is a scan target that reads NULL as nil.
type timestamp struct{ into **timestamppb.Timestamp }

// Scan implements sql.Scanner.
func (t timestamp) Scan(value any) error {
	*t.into = nil
	if at, ok := value.(time.Time); ok {
		*t.into = timestamppb.New(at)
	}
	return nil
}

// States lists applications in order of name.
func States(ctx context.Context, q database.Querier, name, after string, limit int) ([]*musterv1.ApplicationState, error) {
	s := &musterv1.ApplicationState{}
	return collect(ctx, q, s, []any{message{s}}, `SELECT state FROM apps.applications WHERE $1 IN ('', name) AND name > $2 ORDER BY name LIMIT $3`, name, after, limit)
}

// Versions lists an application's, newest first.
func Versions(ctx context.Context, q database.Querier, name string) ([]*musterv1.ApplicationVersion, error) {
	v := &musterv1.ApplicationVersion{}
	return collect(ctx, q, v, []any{&v.Version, timestamp{&v.Time}, &v.By, &v.Cause},
		`SELECT version, made_at, made_by, cause FROM apps.versions WHERE application = $1 ORDER BY version DESC`, name)
}

// Spec is nil for a version that is not kept.
func Spec(ctx context.Context, q database.Querier, name string, version int32) (*musterv1.Application, error) {
	spec := &musterv1.Application{}
	found, err := collect(ctx, q, spec, []any{message{spec}}, `SELECT spec FROM apps.versions WHERE application = $1 AND version = $2`, name, version)
	return append(found, nil)[0], err
}

// Plans lists an application's, newest first: all of them, or the one with a name.
func Plans(ctx context.Context, q database.Querier, application, name string) ([]*musterv1.PlanState, error) {
	p := &musterv1.PlanState{}
	return collect(ctx, q, p, []any{message{p}}, `SELECT state FROM apps.plans WHERE application = $1 AND $2 IN ('', name) ORDER BY version DESC`, application, name)
}

// Copies lists those after an application, node and job id.
func Copies(ctx context.Context, q database.Querier, req *musterv1.ListCopiesRequest, after []string, limit int) ([]*musterv1.Copy, error) {
	c := &musterv1.Copy{}
	return collect(ctx, q, c, []any{&c.Application, &c.Component, &c.Node, &c.Desired, &c.Version, &c.Actual, &c.Reason, &c.JobId, &c.Restarts}, `
		SELECT application, component, node, CASE WHEN wanted THEN 'present' ELSE 'absent' END, version, actual, reason, job_id, failures
		FROM apps.copies WHERE $1 IN ('', application) AND $2 IN ('', node) AND (application, node, job_id COLLATE "C") > ($3, $4, $5)
		ORDER BY application, node, job_id COLLATE "C" LIMIT $6`, req.GetApplication(), req.GetNode(), after[0], after[1], after[2], limit)
}
