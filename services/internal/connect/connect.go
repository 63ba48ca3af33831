// Package connect is the client's side of reaching a gateway or the API: addresses, TLS and tokens.
package connect

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"example.com/muster/services/internal/command"
	"example.com/muster/services/internal/settings"
)

// Options say how a client proves who it is, and whom it trusts.
type Options struct{}

// Bind declares the flags.
func (o *Options) Bind(*pflag.FlagSet) {}

// DialGateway connects, on first use, to the gateway at a URL or HOST:PORT. https means TLS.
func (o *Options) DialGateway(address string, extra ...grpc.DialOption) (*grpc.ClientConn, error) {
	u, err := ParseURL("gateway", address)
	if err != nil {
		return nil, err
	}
	transport, port := insecure.NewCredentials(), "80"
	if u.Scheme == "https" {
		transport, port = credentials.NewTLS(nil), "443"
	}
	return grpc.NewClient(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)), append(extra, grpc.WithTransportCredentials(transport))...)
}

// ParseURL reads a flag that holds a URL, or just HOST:PORT.
func ParseURL(flag, text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return nil, &command.ExitError{Code: command.ExitUsage, Err: fmt.Errorf("%s is not a URL such as http://HOST:PORT", settings.Name(flag))}
	}
	return u, nil
}
