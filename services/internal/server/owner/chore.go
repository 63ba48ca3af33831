package owner

import (
	"cmp"
	"context"
	"time"

	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/storage/database"
)

// Republish is the chore that puts an owner's live state on its output topic again, so that a new
// reader needs no more than the topic holds.
const Republish = "republish"

// A Chore walks a table in small transactions, once a period across all replicas and restarts.
type Chore struct {
	Name string
	// Period is zero for a chore that is done only when it is started.
	Period time.Duration
	Step   Step
}

// A Step continues from cursor, which is empty at first, and returns an empty one when it is done.
type Step func(ctx context.Context, tx *outbox.Tx, cursor []string) ([]string, error)

// RepublishLoop does the Republish chore with step.
func (o *Owner) RepublishLoop(step Step) loop.Loop {
	return o.ChoreLoop(Chore{Name: Republish, Period: o.settings.RepublishEvery, Step: step})
}

// ChoreLoop does a chore whenever it is due.
func (o *Owner) ChoreLoop(c Chore) loop.Loop {
	return o.Agenda.When(c.Due(o.Outbox.DB.Schema), c.Loop(o.Outbox))
}

// Due is now for a chore that has no row, or whose period has been shortened. A step sets those right.
func (c Chore) Due(schema string) Due {
	return Due{
		SQL:  `SELECT coalesce((SELECT due_at FROM ` + schema + `.chores WHERE name = @name AND due_at <= now() + @period), now())`,
		Args: database.Args{"name": c.Name, "period": c.period()},
	}
}

// Loop takes a step in each pass, if the chore is due. An agenda must wake it.
func (c Chore) Loop(box *outbox.Outbox) loop.Loop {
	return loop.Loop{Action: c.Name, Pace: min(c.period(), time.Second), Pass: func(ctx context.Context) (more bool, err error) {
		err = box.InTx(ctx, func(tx *outbox.Tx) error {
			more, err = c.step(ctx, tx)
			return err
		})
		return more, err
	}}
}

func (c Chore) period() time.Duration {
	const never = 100 * 365 * 24 * time.Hour
	return cmp.Or(c.Period, never)
}

func (c Chore) step(ctx context.Context, tx *outbox.Tx) (more bool, err error) {
	table := tx.Schema + ".chores"
	// The period is applied here too, in case it has been shortened.
	if _, err := tx.Exec(ctx, `
		INSERT INTO `+table+` (name, due_at) SELECT $1, now() + $2
		WHERE NOT EXISTS (SELECT FROM `+table+` WHERE name = $1 AND due_at <= clock_timestamp() + $2)
		ON CONFLICT (name) DO UPDATE SET due_at = excluded.due_at`, c.Name, c.period()); err != nil {
		return false, err
	}
	due, err := database.Values[[]string](ctx, tx,
		`SELECT cursor FROM `+table+` WHERE name = $1 AND due_at <= now() FOR UPDATE SKIP LOCKED`, c.Name)
	if err != nil || len(due) == 0 {
		return false, err
	}
	cursor, err := c.Step(ctx, tx, due[0])
	if err != nil {
		return false, err
	}
	if len(cursor) > 0 {
		_, err = tx.Exec(ctx, `UPDATE `+table+` SET cursor = $2 WHERE name = $1`, c.Name, cursor)
		return true, err
	}
	_, err = tx.Exec(ctx, `UPDATE `+table+` SET cursor = '{}', due_at = now() + $2 WHERE name = $1`, c.Name, c.period())
	return false, err
}

// StartChore makes a chore due now, from its beginning. Unless a notice of a gap is the cause, raise the
// agenda's Changed after the commit.
func StartChore(ctx context.Context, q database.Querier, schema, name string) error {
	_, err := q.Exec(ctx, `
		INSERT INTO `+schema+`.chores (name, due_at) VALUES ($1, now())
		ON CONFLICT (name) DO UPDATE SET due_at = now(), cursor = '{}'`, name)
	return err
}
