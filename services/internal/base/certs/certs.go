// Package certs makes TLS configurations from files that may change. Each new connection gets
// what the files hold then.
package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"

	"google.golang.org/grpc/credentials"

	"example.com/muster/services/internal/base/reload"
	"example.com/muster/services/internal/base/settings"
)

// A File is a path, which may be empty, and the flag that gave it.
type File struct{ Flag, Path string }

// A Pair is a certificate with its key.
type Pair = reload.Value[tls.Certificate]

// A Pool holds the authorities that are trusted.
type Pool = reload.Value[*x509.CertPool]

// LoadPair returns nil if neither file is given.
func LoadPair(log *slog.Logger, cert, key File) (*Pair, error) {
	both := settings.Name(cert.Flag) + " and " + settings.Name(key.Flag)
	switch {
	case cert.Path == "" && key.Path == "":
		return nil, nil
	case cert.Path == "" || key.Path == "":
		return nil, fmt.Errorf("%s must be given together", both)
	}
	return reload.Load(log, both, func(pems [][]byte) (tls.Certificate, error) { return tls.X509KeyPair(pems[0], pems[1]) }, cert.Path, key.Path)
}

// LoadPool returns nil if the file is not given.
func LoadPool(log *slog.Logger, ca File) (*Pool, error) {
	if ca.Path == "" {
		return nil, nil
	}
	return reload.Load(log, settings.Name(ca.Flag), func(pems [][]byte) (*x509.CertPool, error) {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(pems[0]) {
			return nil, errors.New("the file holds no PEM certificate")
		}
		return pool, nil
	}, ca.Path)
}

// Server offers the application protocols in the order given. With clients, it demands a certificate.
func Server(own *Pair, clients *Pool, protocols ...string) *tls.Config {
	return &tls.Config{NextProtos: protocols, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config := &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: protocols, Certificates: []tls.Certificate{own.Get()}}
		if clients != nil {
			config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, clients.Get()
		}
		return config, nil
	}}
}

// A Client presents Own, if it has one, and trusts Servers, or else the system's authorities.
type Client struct {
	Own     *Pair
	Servers *Pool
}

// Config is the configuration as of now.
func (c Client) Config() *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.Own != nil {
		config.Certificates = []tls.Certificate{c.Own.Get()}
	}
	if c.Servers != nil {
		config.RootCAs = c.Servers.Get()
	}
	return config
}

// GRPC returns credentials that take the configuration afresh for each connection.
func (c Client) GRPC() credentials.TransportCredentials {
	return clientCredentials{credentials.NewTLS(nil), c}
}

type clientCredentials struct {
	credentials.TransportCredentials
	client Client
}

func (c clientCredentials) Clone() credentials.TransportCredentials { return c }

func (c clientCredentials) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return credentials.NewTLS(c.client.Config()).ClientHandshake(ctx, authority, conn)
}
