// Package probe is the health check of an image that holds nothing but its service.
package probe

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const (
	// timeout is above the time that /readyz gives its checks, so that their reasons arrive.
	timeout        = 4 * time.Second
	maxReasonBytes = 4096
)

// Command asks the service that runs with the same environment. httpAddr is that service's default.
func Command(httpAddr string) *cobra.Command {
	var metricsAddr string
	cmd := &cobra.Command{
		Use: "probe", Short: "Ask the running service's /readyz, and exit with 1 unless it is ready", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return ask(cmd.Context(), cmp.Or(metricsAddr, httpAddr)) },
	}
	cmd.Flags().StringVar(&httpAddr, "http-addr", httpAddr, "address on which the service serves HTTP")
	cmd.Flags().StringVar(&metricsAddr, "metrics-addr", "", "address to ask instead, if the service has one for probes and metrics")
	return cmd
}

func ask(ctx context.Context, listenAddr string) error {
	host, port, err := net.SplitHostPort(listenAddr)
	if err != nil {
		return err
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(host, port)+"/readyz", nil)
	if err != nil {
		return err
	}
	// A transport of its own, because the default one would go through $HTTP_PROXY.
	client := http.Client{Timeout: timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	reason, _ := io.ReadAll(io.LimitReader(response.Body, maxReasonBytes)) // The status is verdict enough.
	return fmt.Errorf("%s: %s", response.Status, strings.TrimSpace(string(reason)))
}
