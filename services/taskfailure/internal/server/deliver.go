package server

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"example.com/muster/services/taskfailure/internal/store"
	"example.com/muster/services/taskfailure/internal/webhook"
)

const deliveryLease = 3 * webhook.Timeout

// A webURL is the address of Muster's page, or empty. It is a pflag.Value.
type webURL string

func (w *webURL) String() string { return string(*w) }
func (*webURL) Type() string     { return "url" }

func (w *webURL) Set(text string) error {
	u, err := url.Parse(text)
	if text != "" && (err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.User != nil || u.RawQuery+u.Fragment != "") {
		return errors.New("use the address at which people open Muster, such as https://muster.example.com")
	}
	*w = webURL(strings.TrimSuffix(text, "/"))
	return nil
}

// link leads to an incident, or with no id to them all.
func (w *webURL) link(id string) string {
	switch {
	case *w == "":
		return ""
	case id == "":
		return string(*w) + "/incidents"
	}
	return string(*w) + "/incident?id=" + id
}

// couriers gives each webhook a goroutine of its own while it has messages, so that a receiver
// that hangs delays no other.
type couriers struct {
	sync.WaitGroup
	busy sync.Map
}

// deliver is a pass that sends a courier to each webhook that has a message due and no courier.
func (s *incidentServer) deliver(ctx context.Context) (bool, error) {
	names, err := store.WebhooksWithMessages(ctx, s.Outbox.DB)
	for _, name := range names {
		if _, busy := s.couriers.busy.LoadOrStore(name, true); busy {
			continue
		}
		s.couriers.Go(func() {
			defer s.couriers.busy.Delete(name)
			for more := true; more && !s.stopping(); {
				var err error
				// A replica that is told to stop finishes its attempts, so that the next does not repeat them.
				if more, err = s.deliverSome(context.WithoutCancel(ctx), name); err != nil {
					s.env.Log.Warn("cannot deliver a webhook's messages; will retry", "webhook", name, "error", err)
					return
				}
			}
		})
	}
	return false, err
}

// deliverSome makes one attempt at each of a few messages, and says whether there were any.
func (s *incidentServer) deliverSome(ctx context.Context, name string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*webhook.Timeout)
	defer cancel()
	due, err := store.ClaimDeliveries(ctx, s.Outbox.DB, name, deliveryLease)
	var attempts errgroup.Group
	for _, d := range due {
		attempts.Go(func() error { return s.attempt(ctx, d) })
	}
	return len(due) > 0, errors.Join(err, attempts.Wait())
}

func (s *incidentServer) attempt(ctx context.Context, d store.Delivery) error {
	payload, err := d.Payload(ctx, s.Outbox.DB)
	if err != nil {
		return err
	}
	payload.Url = s.webURL.link(d.IncidentID)
	err = d.Send(ctx, "msg_"+d.ID, payload)
	wait := s.retries.Wait(err, d.Attempt, d.Age)
	if err != nil {
		s.env.Log.Warn("a webhook was not delivered", "webhook", d.Webhook, "incident", d.IncidentID, "attempt", d.Attempt, "giving_up", wait == 0, "error", err)
	}
	return d.Attempted(ctx, s.Outbox.DB, problemOf(err), wait)
}
