package trial

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	musterv1 "example.com/muster/proto/muster/v1"
)

const demoWebhook = "demo-pager"

// runPager is the demo's on-call engineer: a webhook, for as long as the demo runs, whose messages
// are printed. It does nothing if the API asks for a token, which the demo lacks.
func (t *trial) runPager(ctx context.Context, n *narrator) error {
	if t.process.Security.TokenFile != "" {
		return nil
	}
	listener, err := net.Listen("tcp", anyPort)
	if err != nil {
		return err
	}
	path := "/" + rand.Text()
	routes := http.NewServeMux()
	routes.HandleFunc("POST "+path, func(_ http.ResponseWriter, r *http.Request) {
		var message musterv1.WebhookPayload
		if body, err := io.ReadAll(r.Body); err == nil && protojson.Unmarshal(body, &message) == nil {
			i := message.GetData()
			event := strings.Replace(message.GetType(), ".", " ", 1)
			n.say("on call is told: %s in %s, %s. %s", event, i.GetBackend(), i.GetSummary(), message.GetUrl())
		}
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	go func() { _ = server.Serve(listener) }() // It ends only with Close.

	conn, err := t.dialAPI()
	if err != nil {
		return err
	}
	defer conn.Close()
	webhooks := musterv1.NewIncidentServiceClient(conn)
	remove := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
		// At the start there is none, unless a demo was killed.
		_, _ = webhooks.DeleteWebhook(ctx, &musterv1.DeleteWebhookRequest{Name: demoWebhook})
	}
	remove()
	defer remove()
	req := &musterv1.CreateWebhookRequest{Name: demoWebhook, Url: "http://" + listener.Addr().String() + path}
	if _, err := webhooks.CreateWebhook(ctx, req); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
