package webhooks

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/failure"
	"example.com/muster/services/taskfailure/internal/webhooks/rule"
)

// The example that the Standard Webhooks libraries test themselves with.
func TestTheSignatureIsTheStandardOne(t *testing.T) {
	got, err := sign("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", []byte(`{"test": 2432232314}`))
	if want := "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="; got != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

// Nothing is dialled here.
func TestWhichAddressesMayBeDialled(t *testing.T) {
	for address, allowed := range map[string]bool{
		"127.0.0.1:80": true, "10.1.2.3:443": true, "[::1]:80": true, "192.0.2.1:443": true, "[64:ff9b::c000:201]:80": true,
		"169.254.7.7:80": false, "[::ffff:169.254.7.7]:80": false, "[64:ff9b::a9fe:707]:80": false, "[fe80::1%eth0]:80": false,
		"[fd00:ec2::254]:80": false, "0.0.0.0:80": false, "224.0.0.1:80": false, "a-name:80": false,
	} {
		if err := checkDial(address); (err == nil) != allowed {
			t.Errorf("%s: got %v, want allowed=%v", address, err, allowed)
		}
	}
}

func TestOnlyTheOriginOfAURLIsShown(t *testing.T) {
	for text, want := range map[string]string{
		"https://me:TOKEN@example.com:8443/TOKEN?k=TOKEN#TOKEN": "https://example.com:8443",
		"example.com/TOKEN":                                   "",
		"ftp://example.com/TOKEN":                             "",
		"https://example.com/%TOKEN":                          "",
		"https://example.com:0/TOKEN":                         "",
		"http://169.254.7.7/TOKEN":                            "",
		"https://example.com/\nTOKEN":                         "",
		"https://example.com/" + strings.Repeat("TOKEN", 500): "",
	} {
		if got, err := originOf(text); got != want || (err == nil) != (want != "") || strings.Contains(fmt.Sprint(err), "TOKEN") {
			t.Errorf("%.60q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestAFailureSaysWhyWithoutQuotingTheURL(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		case "/gone":
			w.WriteHeader(http.StatusGone)
		case "/broken":
			http.Error(w, r.URL.String(), http.StatusInternalServerError)
		case "/echo":
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprint(conn, r.URL, "\r\n\r\n")
			_ = conn.Close()
		case "/endless":
			for r.Context().Err() == nil {
				_, _ = w.Write(make([]byte, 4096))
			}
		default:
			t.Errorf("%s was asked for", r.URL)
		}
	}))
	defer server.Close()
	for path, want := range map[string]string{
		"/moved": "redirects are not followed", "/gone": "410", "/broken": "500", "/echo": "valid HTTP answer", "/endless": "<nil>",
	} {
		got := fmt.Sprint(Endpoint{URL: server.URL + path + "?TOKEN", Secret: newSecret()}.send(t.Context(), "id", testMessage()))
		if !strings.Contains(got, want) || strings.Contains(got, "TOKEN") {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}

func TestReportedTextMentionsNobodyInAChat(t *testing.T) {
	body, err := Endpoint{Format: failure.SlackFormat}.render(&musterv1.WebhookPayload{
		Data: &musterv1.Incident{Backend: "<!channel>", Teams: []string{"@here\nforged & <https://example.com|link>"}},
	})
	var message struct{ Text string }
	if err := errors.Join(err, json.Unmarshal(body, &message)); err != nil {
		t.Fatal(err)
	}
	for _, active := range []string{"<", ">", "@here", "\nforged"} {
		if strings.Contains(message.Text, active) {
			t.Errorf("%q has %q", message.Text, active)
		}
	}
	if !strings.Contains(message.Text, "forged &amp; &lt;https") {
		t.Errorf("%q has lost the team", message.Text)
	}
}

func TestMessagesNameNodesAndWorkloadsAndLinkToThePage(t *testing.T) {
	payload := &musterv1.WebhookPayload{
		Type:     rule.Updated,
		Url:      "https://muster.example.com/incident?id=i1",
		NewNodes: []string{"z"},
		Data: &musterv1.Incident{
			Id:        "i1",
			Backend:   "prod",
			NodeCount: 12,
			Nodes:     strings.Split("abcdefghijkz", ""),
			Workloads: []string{"vision/Job/train", strings.Repeat("x", 2000)},
		},
	}
	render := func(format string, into any) {
		t.Helper()
		body, err := Endpoint{Format: format, RoutingKey: "key"}.render(payload)
		if err := errors.Join(err, json.Unmarshal(body, into)); err != nil {
			t.Fatal(err)
		}
	}
	var chat struct{ Text string }
	render(failure.SlackFormat, &chat)
	for _, want := range []string{"New nodes: z\n", "j and 2 more", "Workloads: vision/Job/train", payload.GetUrl()} {
		if !strings.Contains(chat.Text, want) {
			t.Errorf("%q lacks %q", chat.Text, want)
		}
	}
	actions := map[string]string{rule.Opened: "trigger", rule.Updated: "trigger", rule.Resolved: "resolve", rule.Withdrawn: "resolve"}
	for kind, want := range actions {
		var event struct {
			RoutingKey string `json:"routing_key"`
			DedupKey   string `json:"dedup_key"`
			Action     string `json:"event_action"`
			Links      []struct{ Href string }
			Payload    struct{ Summary, Source, Severity string }
		}
		payload.Type = kind
		render(failure.PagerDutyFormat, &event)
		got := fmt.Sprint(event.RoutingKey, " ", event.DedupKey, " ", event.Action)
		p := event.Payload
		whole := strings.Contains(p.Summary, "vision/Job/train") && len(p.Summary) <= 1024 &&
			p.Source == "prod" && p.Severity == "error" && len(event.Links) == 1
		if got != "key muster/i1 "+want || whole != (want == "trigger") {
			t.Errorf("%s gave %+v", kind, event)
		}
	}
}
