// Package webhooks tells webhooks about incidents, or about GPUs that are held and unused.
//
// It works in two steps. QueueMessages and QueueUnused decide what each webhook is to be told, and store
// each message as a delivery. Deliver sends those, and retries them until they arrive or are too old.
package webhooks

import (
	"errors"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/taskfailure/internal/webhooks/rule"
)

// Settings are the flags for webhooks.
type Settings struct {
	Retries rule.Retries
	// UnusedEvery is the least time between a webhook's messages about unused GPUs.
	UnusedEvery time.Duration
	webURL      webURL
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	flags.Var(&s.webURL, "web-url", "address at which people open Muster's page, for links in webhooks' messages")
	settings.Duration(flags, &s.Retries.First, "webhook-retry-after", 5*time.Second,
		"wait before a webhook's first retry; it doubles, up to an hour")
	settings.Duration(flags, &s.Retries.For, "webhook-retry-for", settings.Day, "how long a webhook's message is retried")
	settings.Duration(flags, &s.UnusedEvery, "webhook-unused-every", 15*time.Minute,
		"least time between a webhook's messages about unused GPUs")
}

// A Notifier queues and delivers messages, and serves the RPCs that manage webhooks.
type Notifier struct {
	Settings
	// Gather is how long an incident's failures get to arrive before its first message.
	Gather time.Duration
	// FreshFor is the age after which an incident is history that nobody is told of.
	FreshFor time.Duration

	Outbox *outbox.Outbox
	Log    *slog.Logger
	// GPUs is the devices service, which may be absent.
	GPUs musterv1.GPUServiceClient
	// Stopping says whether the service has been told to stop.
	Stopping func() bool
	// Changed is raised when a webhook or a worker may have changed what is due.
	Changed loop.Signal

	workers sync.WaitGroup
	// busy holds the names of the webhooks that have a worker.
	busy sync.Map
}

// Sweeps say what is pruned.
var Sweeps = []owner.Sweep{
	{Table: "told", Expired: "told_at < cutoff AND NOT EXISTS (SELECT FROM taskfailure.incidents i WHERE i.id = t.incident_id)"},
	{Table: "told_unused", Expired: "seen_at < cutoff"},
	{Table: "deliveries", Expired: "state <> 'pending' AND due_at < cutoff"},
}

// A webURL is the address of Muster's page, or empty. It is a pflag.Value.
type webURL string

func (w *webURL) String() string { return string(*w) }
func (*webURL) Type() string     { return "url" }

func (w *webURL) Set(text string) error {
	u, err := url.Parse(text)
	isBase := err == nil && isHTTP(u) && u.Host != "" && u.User == nil && u.RawQuery == "" && u.Fragment == ""
	if text != "" && !isBase {
		return errors.New("use the address at which people open Muster, such as https://muster.example.com")
	}
	*w = webURL(strings.TrimSuffix(text, "/"))
	return nil
}

// link leads to what a message is about: unused GPUs, an incident, or with no id all incidents.
func (w *webURL) link(payload *musterv1.WebhookPayload, id string) string {
	switch {
	case *w == "":
		return ""
	case isAboutUnused(payload):
		return string(*w) + "/gpus"
	case id == "":
		return string(*w) + "/incidents"
	}
	return string(*w) + "/incident?id=" + id
}
