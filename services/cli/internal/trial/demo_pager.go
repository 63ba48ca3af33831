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
	path, routes := "/"+rand.Text(), http.NewServeMux()
	routes.HandleFunc("POST "+path, func(_ http.ResponseWriter, r *http.Request) {
		var message musterv1.WebhookPayload
		if body, err := io.ReadAll(r.Body); err == nil && protojson.Unmarshal(body, &message) == nil {
			i := message.GetData()
			n.say("on call is told: %s in %s, %s. %s", strings.Replace(message.GetType(), ".", " ", 1), i.GetBackend(), i.GetSummary(), message.GetUrl())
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
		_, _ = webhooks.DeleteWebhook(ctx, &musterv1.DeleteWebhookRequest{Name: demoWebhook}) // There is none unless a demo was killed.
	}
	remove()
	defer remove()
	if _, err = webhooks.CreateWebhook(ctx, &musterv1.CreateWebhookRequest{Name: demoWebhook, Url: "http://" + listener.Addr().String() + path}); err == nil {
		<-ctx.Done()
	}
	return err
}
