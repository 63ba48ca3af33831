package store

import (
	"context"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/database"
	"example.com/muster/services/internal/record"
	"example.com/muster/services/internal/report"
)

// ensureBackends adds those that report without having registered, as OSMO allows. Names must be sorted.
func ensureBackends(ctx context.Context, q database.Querier, names []string) error {
	_, err := q.Exec(ctx, `
		INSERT INTO nodestate.backends (name)
		SELECT k.name FROM unnest($1::text[]) k (name) WHERE NOT EXISTS (SELECT FROM nodestate.backends b WHERE b.name = k.name)
		ON CONFLICT DO NOTHING`, names)
	return err
}

// Register records an agent's details. If the name is another cluster's, it only notes the attempt,
// and returns that cluster's uid.
func Register(ctx context.Context, q database.Querier, body *operatorpb.InitBody) (holder string, err error) {
	text := func(s string) string { return record.Shorten(record.CleanText(s), report.MaxNameBytes) }
	uid := text(body.GetK8SUid())
	registered, err := q.Exec(ctx, `
		INSERT INTO nodestate.backends AS b (name, k8s_uid, k8s_namespace, agent_version, node_condition_prefix)
		VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (name) DO UPDATE SET k8s_uid = $2, k8s_namespace = $3, agent_version = $4, node_condition_prefix = $5
		WHERE b.k8s_uid IN ('', $2)`,
		body.GetName(), uid, text(body.GetK8SNamespace()), text(body.GetVersion()), text(body.GetNodeConditionPrefix()))
	if err != nil || registered.RowsAffected() == 1 {
		return "", err
	}
	err = q.QueryRow(ctx, `UPDATE nodestate.backends SET refused_k8s_uid = $2 WHERE name = $1 RETURNING k8s_uid`,
		body.GetName(), uid).Scan(&holder)
	return holder, err
}
