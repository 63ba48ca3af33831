package probe

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func serve(t *testing.T, status int, body string) (port string) {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, status) })
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	_, port, _ = net.SplitHostPort(server.Listener.Addr().String())
	return port
}

func TestProbe(t *testing.T) {
	ready, unready := serve(t, http.StatusOK, "ok"), serve(t, http.StatusServiceUnavailable, "usage Kafka: no brokers")
	for name, c := range map[string]struct{ args, failure string }{
		"the default address": {"", ""},
		"no host":             {"--http-addr=:" + ready, ""},
		"every IPv4 address":  {"--http-addr=0.0.0.0:" + ready, ""},
		"every address":       {"--http-addr=[::]:" + ready, ""},
		"the port for probes": {"--http-addr=:" + unready + " --metrics-addr=:" + ready, ""},
		"not ready, and why":  {"--http-addr=:" + unready, "503 Service Unavailable: usage Kafka: no brokers"},
		"a bare port":         {"--http-addr=" + ready, "missing port"},
	} {
		t.Run(name, func(t *testing.T) {
			cmd := Command("127.0.0.1:" + ready)
			cmd.SilenceErrors, cmd.SilenceUsage = true, true
			cmd.SetArgs(strings.Fields(c.args))
			err := cmd.ExecuteContext(t.Context())
			if (err == nil) != (c.failure == "") || err != nil && !strings.Contains(err.Error(), c.failure) {
				t.Errorf("got %v, want %q", err, c.failure)
			}
		})
	}
}
