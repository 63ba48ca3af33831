// Package webhooks tells webhooks about incidents.
//
// It works in two steps. QueueMessages decides what each webhook is to be told, and stores each message
// as a delivery. Deliver sends those, and retries them until they arrive or are too old.
package webhooks

import (
	"errors"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/taskfailure/internal/webhooks/rule"
)

// Settings are the flags for webhooks.
type Settings struct {
	Retries rule.Retries
	webURL  webURL
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	flags.Var(&s.webURL, "web-url", "address at which people open Muster's page, for links in webhooks' messages")
	settings.Duration(flags, &s.Retries.First, "webhook-retry-after", 5*time.Second,
		"wait before a webhook's first retry; it doubles, up to an hour")
	settings.Duration(flags, &s.Retries.For, "webhook-retry-for", settings.Day, "how long a webhook's message is retried")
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
	// Stopping says whether the service has been told to stop.
	Stopping func() bool

	workers sync.WaitGroup
	// busy holds the names of the webhooks that have a worker.
	busy sync.Map
}

// Sweeps say what is pruned.
var Sweeps = []owner.Sweep{
	{Table: "told", Expired: "told_at < cutoff AND NOT EXISTS (SELECT FROM taskfailure.incidents i WHERE i.id = t.incident_id)"},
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
