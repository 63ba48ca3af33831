package attempts

import (
	"context"
	"strconv"

	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/attempts/rule"
)

// Republish is a step of the chore that publishes a snapshot of every unfinished attempt. Its cursor
// is the key of the last one.
func Republish(ctx context.Context, tx *outbox.Tx, cursor []string) ([]string, error) {
	cursor = append(cursor, "", "", "0")
	keys, err := database.Structs[rule.Key](ctx, tx, `
		SELECT backend, task_uuid, retry_id FROM taskfailure.attempts
		WHERE finished_at IS NULL AND (backend, task_uuid, retry_id) > (@backend, @task_uuid, @retry_id::text::int)
		ORDER BY backend, task_uuid, retry_id LIMIT 500`,
		database.Args{"backend": cursor[0], "task_uuid": cursor[1], "retry_id": cursor[2]})
	if err != nil || len(keys) == 0 {
		return nil, err
	}
	if err := tx.Lock(ctx, xslices.Map(keys, backendOf)); err != nil {
		return nil, err
	}
	set, err := load(ctx, tx, keys, nil)
	if err != nil {
		return nil, err
	}
	for _, a := range set.existing() {
		if err := set.publish(tx, a, a.Snapshot(a.revision)); err != nil {
			return nil, err
		}
	}
	last := keys[len(keys)-1]
	return []string{last.Backend, last.TaskUUID, strconv.Itoa(int(last.RetryID))}, set.save(ctx, tx)
}
