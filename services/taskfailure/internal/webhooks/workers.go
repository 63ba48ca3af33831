package webhooks

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"example.com/muster/services/internal/base/safetext"
)

const (
	deliveryLease   = 3 * sendTimeout
	maxProblemBytes = 1 << 10
)

// Deliver is a pass that starts a worker for each webhook that has a delivery due and no worker. With
// a goroutine for each webhook, a receiver that hangs delays no other.
func (n *Notifier) Deliver(ctx context.Context) (bool, error) {
	names, err := webhooksWithDeliveries(ctx, n.Outbox.DB)
	for _, name := range names {
		_, busy := n.busy.LoadOrStore(name, true)
		if busy {
			continue
		}
		n.workers.Go(func() {
			defer n.Changed.Raise()
			defer n.busy.Delete(name)
			// A replica that is told to stop finishes its attempts, so that the next does not repeat them.
			n.deliverAll(context.WithoutCancel(ctx), name)
		})
	}
	return false, err
}

// Wait returns once the workers have ended.
func (n *Notifier) Wait() { n.workers.Wait() }

func (n *Notifier) deliverAll(ctx context.Context, webhook string) {
	for !n.Stopping() {
		found, err := n.deliverSome(ctx, webhook)
		if err != nil {
			n.Log.Warn("cannot deliver a webhook's messages; will retry", "webhook", webhook, "error", err)
		}
		if err != nil || !found {
			return
		}
	}
}

// deliverSome makes one attempt at each of a few deliveries, and says whether there were any.
func (n *Notifier) deliverSome(ctx context.Context, webhook string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*sendTimeout)
	defer cancel()
	due, err := ClaimDeliveries(ctx, n.Outbox.DB, webhook, deliveryLease)
	var attempts errgroup.Group
	for _, d := range due {
		attempts.Go(func() error { return n.attempt(ctx, d) })
	}
	return len(due) > 0, errors.Join(err, attempts.Wait())
}

func (n *Notifier) attempt(ctx context.Context, d Delivery) error {
	payload, err := d.Payload(ctx, n.Outbox.DB)
	if err != nil {
		return err
	}
	payload.Url = n.webURL.link(payload, d.IncidentID)
	err = d.send(ctx, "msg_"+d.ID, payload)
	wait := n.Retries.Wait(err, d.Attempt, d.Age)
	if err != nil {
		n.Log.Warn("a webhook was not delivered",
			"webhook", d.Webhook, "incident", d.IncidentID, "attempt", d.Attempt, "giving_up", wait == 0, "error", err)
	}
	return d.RecordAttempt(ctx, n.Outbox.DB, problemOf(err), wait)
}

// problemOf is an error of send as it is stored and shown, or empty for none.
func problemOf(err error) string {
	if err == nil {
		return ""
	}
	return safetext.Shorten(safetext.Clean(err.Error()), maxProblemBytes)
}
