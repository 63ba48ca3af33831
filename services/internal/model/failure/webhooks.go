package failure

// The formats in which a webhook is told of incidents.
const (
	JSONFormat      = "json"
	SlackFormat     = "slack"
	PagerDutyFormat = "pagerduty"
)

// WebhookFormats lists them all. The first is the default.
var WebhookFormats = []string{JSONFormat, SlackFormat, PagerDutyFormat}
