package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/taskfailure/internal/store"
	"example.com/muster/services/taskfailure/internal/webhook"
)

const maxFilterValues = 1000

var (
	webhookName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)
	routingKey  = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)
)

// CreateWebhook adds a webhook, and gives its secret this once.
func (s *incidentServer) CreateWebhook(ctx context.Context, req *musterv1.CreateWebhookRequest) (*musterv1.CreateWebhookResponse, error) {
	to := webhook.Endpoint{
		URL: strings.TrimSpace(req.GetUrl()), Secret: webhook.NewSecret(),
		Format: cmp.Or(req.GetFormat(), webhook.JSON), RoutingKey: strings.TrimSpace(req.GetRoutingKey()),
	}
	origin, err := webhook.Origin(to.URL)
	if err = cmp.Or(checkWebhook(req.GetName(), to, req.GetFilter()), err); err != nil {
		return nil, service.Invalid(err)
	}
	created := &musterv1.Webhook{
		Name: req.GetName(), Origin: origin, Format: to.Format, Filter: req.GetFilter(), CreatedBy: safetext.Clean(auth.CallerOf(ctx).Name),
	}
	switch err := store.AddWebhook(ctx, s.Outbox, created, to); {
	case errors.Is(err, store.ErrNameTaken):
		return nil, status.Errorf(codes.AlreadyExists, "there is already a webhook %q; delete it first, or choose another name", req.GetName())
	case errors.Is(err, store.ErrTooManyWebhooks):
		return nil, status.Errorf(codes.FailedPrecondition, "there are already %d webhooks, which is the limit", store.MaxWebhooks)
	default:
		return &musterv1.CreateWebhookResponse{Webhook: created, Secret: to.Secret}, service.Unavailable(err)
	}
}

func checkWebhook(name string, to webhook.Endpoint, filter *musterv1.WebhookFilter) error {
	switch {
	case !webhookName.MatchString(name):
		// It is not quoted, in case it is the URL.
		return errors.New("a webhook's name is 1 to 63 letters, digits, dots, dashes and underscores, and starts with a letter or digit")
	case !slices.Contains(webhook.Formats, to.Format):
		return fmt.Errorf("format %.64q is unknown; use one of %s", to.Format, strings.Join(webhook.Formats, ", "))
	case to.Format == webhook.PagerDuty && !routingKey.MatchString(to.RoutingKey):
		return errors.New("the format pagerduty needs a routing key: the letters and digits that PagerDuty calls a service's integration key")
	case to.Format != webhook.PagerDuty && to.RoutingKey != "":
		return errors.New("only the format pagerduty takes a routing key")
	case filter.GetMinNodes() < 0 || filter.GetMinTasks() < 0:
		return errors.New("min_nodes and min_tasks cannot be negative")
	case len(filter.GetBackends())+len(filter.GetTeams())+len(filter.GetFailureClasses()) > maxFilterValues:
		return fmt.Errorf("a filter has at most %d values", maxFilterValues)
	}
	for _, backend := range filter.GetBackends() {
		if err := report.CheckName("backend", backend); err != nil {
			return err
		}
	}
	for _, team := range filter.GetTeams() {
		if team == "" || len(team) > report.MaxNameBytes || team != safetext.Clean(team) {
			return fmt.Errorf("team %.64q is not text of 1 to %d bytes", team, report.MaxNameBytes)
		}
	}
	return failure.CheckClasses(filter.GetFailureClasses()...)
}

func noWebhook(name string) error {
	return status.Errorf(codes.NotFound, "there is no webhook %.64q; 'muster webhooks' lists them", name)
}

// DeleteWebhook removes a webhook.
func (s *incidentServer) DeleteWebhook(ctx context.Context, req *musterv1.DeleteWebhookRequest) (*musterv1.DeleteWebhookResponse, error) {
	found, err := store.DeleteWebhook(ctx, s.Outbox.DB, safetext.Clean(req.GetName()))
	if err == nil && !found {
		return nil, noWebhook(req.GetName())
	}
	return &musterv1.DeleteWebhookResponse{}, service.Unavailable(err)
}

// TestWebhook sends from here, as real messages are, so that it tests the same path through the network.
func (s *incidentServer) TestWebhook(ctx context.Context, req *musterv1.TestWebhookRequest) (*musterv1.TestWebhookResponse, error) {
	to, err := store.EndpointOf(ctx, s.Outbox.DB, safetext.Clean(req.GetName()))
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, noWebhook(req.GetName())
	} else if err != nil {
		return nil, service.Unavailable(err)
	}
	example := webhook.Example()
	example.Url = s.webURL.link("")
	problem := problemOf(to.Send(ctx, "test_"+rand.Text(), example))
	return &musterv1.TestWebhookResponse{Delivered: problem == "", Error: problem}, nil
}

func problemOf(err error) string {
	if err == nil {
		return ""
	}
	return safetext.Shorten(safetext.Clean(err.Error()), 1<<10)
}
