package webhooks

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/service"
)

const (
	maxFilterValues   = 1000
	longestUnusedDays = 30
)

var (
	webhookName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)
	routingKey  = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)
)

// CreateWebhook adds a webhook, and gives its secret this once.
func (n *Notifier) CreateWebhook(ctx context.Context, req *musterv1.CreateWebhookRequest) (*musterv1.CreateWebhookResponse, error) {
	defer n.Changed.Raise()
	to := Endpoint{
		URL:        strings.TrimSpace(req.GetUrl()),
		Secret:     newSecret(),
		Format:     cmp.Or(req.GetFormat(), failure.JSONFormat),
		RoutingKey: strings.TrimSpace(req.GetRoutingKey()),
	}
	origin, err := originOf(to.URL)
	if err := cmp.Or(checkWebhook(req.GetName(), to, req.GetFilter()), err); err != nil {
		return nil, service.Invalid(err)
	}
	created := &musterv1.Webhook{
		Name:      req.GetName(),
		Origin:    origin,
		Format:    to.Format,
		Filter:    req.GetFilter(),
		CreatedBy: safetext.Clean(auth.CallerOf(ctx).Name),
	}
	err = Add(ctx, n.Outbox, created, to)
	switch {
	case errors.Is(err, errNameTaken):
		return nil, status.Errorf(codes.AlreadyExists,
			"there is already a webhook %q; delete it first, or choose another name", req.GetName())
	case errors.Is(err, errTooManyWebhooks):
		return nil, status.Errorf(codes.FailedPrecondition, "there are already %d webhooks, which is the limit", maxWebhooks)
	default:
		return &musterv1.CreateWebhookResponse{Webhook: created, Secret: to.Secret}, service.Unavailable(err)
	}
}

func checkWebhook(name string, to Endpoint, filter *musterv1.WebhookFilter) error {
	switch {
	case !webhookName.MatchString(name):
		// The name is not quoted, in case the URL was given in its place.
		return errors.New("a webhook's name is 1 to 63 letters, digits, dots, dashes and underscores, and starts with a letter or digit")
	case !slices.Contains(failure.WebhookFormats, to.Format):
		return fmt.Errorf("format %.64q is unknown; use one of %s", to.Format, strings.Join(failure.WebhookFormats, ", "))
	case to.Format == failure.PagerDutyFormat && !routingKey.MatchString(to.RoutingKey):
		return errors.New("the format pagerduty needs a routing key: the letters and digits that PagerDuty calls a service's integration key")
	case to.Format != failure.PagerDutyFormat && to.RoutingKey != "":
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
	return cmp.Or(failure.CheckClasses(filter.GetFailureClasses()...), checkUnused(filter))
}

func checkUnused(filter *musterv1.WebhookFilter) error {
	unusedFor := filter.GetUnusedFor().AsDuration()
	switch {
	case filter.GetUnusedFor() == nil:
		return nil
	case unusedFor < time.Second || unusedFor > longestUnusedDays*settings.Day:
		return fmt.Errorf("the time for which GPUs must be unused is from 1 second to %d days", longestUnusedDays)
	case len(filter.GetFailureClasses()) > 0 || filter.GetMinNodes() > 0 || filter.GetMinTasks() > 0:
		return errors.New("a webhook for unused GPUs is told of no incidents, so it can be filtered only by backend and team")
	}
	return nil
}

func noWebhook(name string) error {
	return status.Errorf(codes.NotFound, "there is no webhook %.64q; 'muster webhooks' lists them", name)
}

// DeleteWebhook removes a webhook, and drops what was yet to be delivered to it.
func (n *Notifier) DeleteWebhook(ctx context.Context, req *musterv1.DeleteWebhookRequest) (*musterv1.DeleteWebhookResponse, error) {
	deleted, err := n.Outbox.DB.Exec(ctx, `DELETE FROM taskfailure.webhooks WHERE name = $1`, safetext.Clean(req.GetName()))
	if err == nil && deleted.RowsAffected() == 0 {
		return nil, noWebhook(req.GetName())
	}
	return &musterv1.DeleteWebhookResponse{}, service.Unavailable(err)
}

// TestWebhook sends from task-failure, so that it tests the path that real messages take through the network.
func (n *Notifier) TestWebhook(ctx context.Context, req *musterv1.TestWebhookRequest) (*musterv1.TestWebhookResponse, error) {
	to, wantsUnused, err := endpointOf(ctx, n.Outbox.DB, safetext.Clean(req.GetName()))
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, noWebhook(req.GetName())
	} else if err != nil {
		return nil, service.Unavailable(err)
	}
	example := testMessage()
	if wantsUnused {
		example = unusedTestMessage()
	}
	example.Url = n.webURL.link(example, "")
	problem := problemOf(to.send(ctx, "test_"+rand.Text(), example))
	return &musterv1.TestWebhookResponse{Delivered: problem == "", Error: problem}, nil
}
