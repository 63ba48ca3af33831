// Package connect is the client's side of reaching a gateway or the API: addresses, TLS and tokens.
package connect

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/certs"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/settings"
)

// Options say how a client proves who it is, and whom it trusts. The files are reloaded.
type Options struct {
	Token, TokenFile          string
	CAFile, CertFile, KeyFile string
	// Log gets a line for each reload. Nil discards them.
	Log *slog.Logger
}

// Bind declares the flags.
func (o *Options) Bind(flags *pflag.FlagSet) {
	flags.StringVar(&o.Token, "token", "", "token to present; other users can see a flag, so prefer MUSTER_TOKEN or --token-file")
	flags.StringVar(&o.TokenFile, "token-file", "", "file that holds the token to present")
	flags.StringVar(&o.CAFile, "ca-file", "", "PEM authorities to trust for https, in place of the system's")
	flags.StringVar(&o.CertFile, "cert-file", "", "PEM certificate to present, for mutual TLS")
	flags.StringVar(&o.KeyFile, "key-file", "", "PEM key of --cert-file")
}

// DialGateway connects, on first use, to the gateway at a URL or HOST:PORT. https means TLS.
func (o *Options) DialGateway(address string, extra ...grpc.DialOption) (*grpc.ClientConn, error) {
	u, err := ParseURL("gateway", address)
	if err != nil {
		return nil, err
	}
	token, trust, err := o.load()
	if err != nil {
		return nil, err
	}
	transport := insecure.NewCredentials()
	port := "80"
	if u.Scheme == "https" {
		transport = trust.GRPC()
		port = "443"
	}
	// gRPC would size its window by sending a ping after every answer.
	const window = 1 << 20
	options := append(slices.Clip(extra),
		grpc.WithTransportCredentials(transport),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(window))
	agent := &agentCredentials{token: token}
	if token != nil {
		options = append(options, grpc.WithPerRPCCredentials(agent))
	}
	agent.conn, err = grpc.NewClient(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)), options...)
	return agent.conn, err
}

// PingEvery is how long a connection may be silent before it is tested. The gateway allows 5 s.
const PingEvery = 30 * time.Second

// LongLived options notice a dead connection within a minute, and reconnect within seconds.
func LongLived() []grpc.DialOption {
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay = 100 * time.Millisecond
	reconnect.MaxDelay = 5 * time.Second
	return []grpc.DialOption{
		grpc.WithKeepaliveParams(keepalive.ClientParameters{
			Time:                PingEvery,
			Timeout:             20 * time.Second,
			PermitWithoutStream: true,
		}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}),
	}
}

// HTTPClient returns a client that presents the token. It follows no redirect, which could take
// the token elsewhere.
func (o *Options) HTTPClient() (*http.Client, error) {
	token, trust, err := o.load()
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = trust.Config()
	return &http.Client{
		Transport:     bearerTransport{transport, token},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}

type bearerTransport struct {
	next  http.RoundTripper
	token func() string
}

func (b bearerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if b.token != nil {
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", "Bearer "+b.token())
	}
	return b.next.RoundTrip(req)
}

// load reads the files. With no token to present, token is nil.
func (o *Options) load() (token func() string, trust certs.Client, err error) {
	log := cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	token, badToken := o.loadToken(log)
	own, badPair := certs.LoadPair(log, certs.File{
		Flag: "cert-file",
		Path: o.CertFile,
	}, certs.File{Flag: "key-file", Path: o.KeyFile})
	servers, badPool := certs.LoadPool(log, certs.File{Flag: "ca-file", Path: o.CAFile})
	if err := errors.Join(badToken, badPair, badPool); err != nil {
		return nil, trust, &command.ExitError{Code: command.ExitUsage, Err: err}
	}
	return token, certs.Client{Own: own, Servers: servers}, nil
}

func (o *Options) loadToken(log *slog.Logger) (func() string, error) {
	token := strings.TrimSpace(o.Token)
	switch {
	case token != "" && o.TokenFile != "":
		return nil, fmt.Errorf("give %s or %s, not both", settings.Name("token"), settings.Name("token-file"))
	case token != "":
		if err := auth.CheckSecret(token); err != nil {
			return nil, fmt.Errorf("%s: %w", settings.Name("token"), err)
		}
		return func() string { return token }, nil
	case o.TokenFile != "":
		secrets, err := auth.LoadSecrets(log, "token-file", o.TokenFile, false)
		return secrets.First, err
	}
	return nil, nil
}

// ParseURL reads a flag that holds a URL, or just HOST:PORT.
func ParseURL(flag, text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return nil, &command.ExitError{
			Code: command.ExitUsage,
			Err:  fmt.Errorf("%s is not a URL such as http://HOST:PORT", settings.Name(flag)),
		}
	}
	return u, nil
}
