package store

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/storage/database"
)

// Errors of the commands about backends.
var (
	ErrUnknownBackend = errors.New("no backend has this name")
	ErrNoneRefused    = errors.New("no other cluster has asked for this name; give its uid")
)

func unknownIfNoRows(err error) error {
	if errors.Is(err, pgx.ErrNoRows) {
		return ErrUnknownBackend
	}
	return err
}

// Register records an agent's details. If the name is another cluster's, it only notes the attempt,
// and returns that cluster's uid.
func Register(ctx context.Context, q database.Querier, body *operatorpb.InitBody) (holder string, err error) {
	text := func(s string) string { return safetext.Shorten(safetext.Clean(s), report.MaxNameBytes) }
	uid := text(body.GetK8SUid())
	registered, err := q.Exec(ctx, `
		INSERT INTO nodestate.backends AS b (name, k8s_uid, k8s_namespace, agent_version, node_condition_prefix, enforces_cordons)
		VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (name) DO UPDATE SET k8s_uid = $2, k8s_namespace = $3, agent_version = $4, node_condition_prefix = $5,
			enforces_cordons = $6, last_heard_at = greatest(b.last_heard_at, now()), retired_at = NULL
		WHERE b.k8s_uid IN ('', $2)`,
		body.GetName(), uid, text(body.GetK8SNamespace()), text(body.GetVersion()), text(body.GetNodeConditionPrefix()), body.GetEnforcesCordons())
	if err != nil || registered.RowsAffected() == 1 {
		return "", err
	}
	err = q.QueryRow(ctx, `UPDATE nodestate.backends SET refused_k8s_uid = $2 WHERE name = $1 RETURNING k8s_uid`,
		body.GetName(), uid).Scan(&holder)
	return holder, err
}

// AcceptCluster gives the name to the cluster with uid, or if that is empty to the one last refused.
func AcceptCluster(ctx context.Context, q database.Querier, backend, uid string) (accepted string, err error) {
	err = q.QueryRow(ctx, `SELECT coalesce(nullif($2, ''), refused_k8s_uid) FROM nodestate.backends WHERE name = $1 FOR UPDATE`,
		backend, uid).Scan(&accepted)
	if err != nil {
		return "", unknownIfNoRows(err)
	}
	if accepted == "" {
		return "", ErrNoneRefused
	}
	_, err = q.Exec(ctx, `UPDATE nodestate.backends SET k8s_uid = $2, refused_k8s_uid = '' WHERE name = $1`, backend, accepted)
	return accepted, err
}

// SetConditionRules replaces a backend's rules.
func SetConditionRules(ctx context.Context, q database.Querier, backend string, rules map[string]string) error {
	return unknownIfNoRows(q.QueryRow(ctx, `UPDATE nodestate.backends SET condition_rules = $2 WHERE name = $1 RETURNING name`,
		backend, database.JSONObject(rules)).Scan(&backend))
}

// BackendRules are the condition rules that a person has set for a backend.
type BackendRules struct {
	Backend string
	Rules   map[string]string
}

// ConditionRules lists all that have been set.
func ConditionRules(ctx context.Context, q database.Querier) ([]BackendRules, error) {
	return database.Collect[BackendRules](ctx, q, `SELECT name, condition_rules FROM nodestate.backends WHERE condition_rules IS NOT NULL`)
}
