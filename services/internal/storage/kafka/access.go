package kafka

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"example.com/muster/services/internal/base/settings"
)

const (
	saslNone     = "none"
	saslPlain    = "plain"
	saslScram256 = "scram-sha-256"
	saslScram512 = "scram-sha-512"
)

// access is how a client trusts the brokers and proves who it is. Its zero value is plaintext.
type access struct {
	tls                       bool
	caFile, certFile, keyFile string
	sasl, username, password  string
}

func (a *access) bind(flags *pflag.FlagSet) {
	flags.BoolVar(&a.tls, "kafka-tls", false, "reach Kafka over TLS; implied by a CA or certificate file")
	flags.StringVar(&a.caFile, "kafka-ca-file", "", "PEM file of the authorities that sign the brokers' certificates, instead of the system's")
	flags.StringVar(&a.certFile, "kafka-cert-file", "", "PEM file of a client certificate for Kafka")
	flags.StringVar(&a.keyFile, "kafka-key-file", "", "PEM file of that certificate's key")
	settings.Choice(flags, &a.sasl, "kafka-sasl", []string{saslNone, saslPlain, saslScram256, saslScram512}, "how to log in to Kafka")
	flags.StringVar(&a.username, "kafka-username", "", "user to log in to Kafka as")
	flags.StringVar(&a.password, "kafka-password", "", "that user's password; prefer the variable, which process lists do not show")
}

func (a *access) options() ([]kgo.Opt, error) {
	opts, err := a.login()
	if err != nil || (!a.tls && a.caFile == "" && a.certFile == "" && a.keyFile == "") {
		return opts, err
	}
	config, err := a.tlsConfig()
	return append(opts, kgo.DialTLSConfig(config)), err
}

func (a *access) login() ([]kgo.Opt, error) {
	switch {
	case a.sasl == "" || a.sasl == saslNone:
		if a.username != "" || a.password != "" {
			return nil, fmt.Errorf("a Kafka username or password needs %s: plain, scram-sha-256 or scram-sha-512", settings.Name("kafka-sasl"))
		}
		return nil, nil
	case a.username == "":
		return nil, fmt.Errorf("%s is required with --kafka-sasl %s", settings.Name("kafka-username"), a.sasl)
	case a.password == "":
		return nil, fmt.Errorf("%s is required with --kafka-sasl %s", settings.Name("kafka-password"), a.sasl)
	case a.sasl == saslPlain:
		return []kgo.Opt{kgo.SASL(plain.Auth{User: a.username, Pass: a.password}.AsMechanism())}, nil
	case a.sasl == saslScram256:
		return []kgo.Opt{kgo.SASL(scram.Auth{User: a.username, Pass: a.password}.AsSha256Mechanism())}, nil
	}
	return []kgo.Opt{kgo.SASL(scram.Auth{User: a.username, Pass: a.password}.AsSha512Mechanism())}, nil
}

func (a *access) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if a.caFile != "" {
		authorities, err := readPEM("kafka-ca-file", a.caFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("%s: %s holds no certificate in PEM form", settings.Name("kafka-ca-file"), a.caFile)
		}
	}
	if a.certFile == "" && a.keyFile == "" {
		return config, nil
	}
	// The files are read for each connection, so a renewed certificate needs no restart.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return a.certificate() }
	_, err := a.certificate()
	return config, err
}

func (a *access) certificate() (*tls.Certificate, error) {
	both := settings.Name("kafka-cert-file") + " and " + settings.Name("kafka-key-file")
	if a.certFile == "" || a.keyFile == "" {
		return nil, fmt.Errorf("%s go together", both)
	}
	cert, certErr := readPEM("kafka-cert-file", a.certFile)
	key, keyErr := readPEM("kafka-key-file", a.keyFile)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", both, err)
	}
	return &pair, nil
}

func readPEM(flag, path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", settings.Name(flag), err)
	}
	return bytes.TrimPrefix(text, []byte("\ufeff")), nil
}
