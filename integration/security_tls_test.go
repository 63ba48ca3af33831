package integration

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/muster/integration/internal/servers"
	"example.com/muster/integration/internal/stack"
)

// mountCertificate puts a new certificate, which is its own authority, in dir. As Kubernetes does,
// it swaps a link that the files' names lead through. It returns the configuration of a client.
func mountCertificate(t *testing.T, dir string) *tls.Config {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	template.Subject.CommonName = rand.Text()
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	version, cert := t.TempDir(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	for name, content := range map[string][]byte{"tls.crt": cert, "tls.key": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})} {
		must(t, os.WriteFile(filepath.Join(version, name), content, 0o600))
		if err := os.Symlink("..data/"+name, filepath.Join(dir, name)); !errors.Is(err, os.ErrExist) {
			must(t, err)
		}
	}
	must(t, os.Symlink(version, filepath.Join(dir, "..next")))
	must(t, os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
	config.RootCAs.AppendCertsFromPEM(cert)
	return config
}

// greet returns an error unless the server accepts the client, and speaks first, as HTTP/2 servers do.
func greet(addr string, config *tls.Config) error {
	config = config.Clone()
	config.NextProtos = []string{"h2"}
	conn, err := tls.Dial("tcp", addr, config)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Read(make([]byte, 1))
	return err
}

func TestSecurityOverMutualTLS(t *testing.T) {
	takeTurn(t)
	dir, probes := t.TempDir(), servers.FreeAddr(t)
	first := mountCertificate(t, dir)
	cert, key := filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	flags := map[stack.Service][]string{stack.API: {"--metrics-addr=" + probes}}
	serving := []stack.Service{stack.Gateway, stack.NodeState, stack.TaskFailure, stack.API}
	for _, service := range serving {
		flags[service] = append(flags[service], "--tls-cert-file="+cert, "--tls-key-file="+key, "--tls-client-ca-file="+cert, "--peer-ca-file="+cert)
	}
	g := newGuarded(t, flags)
	api := g.Add(t, stack.API)
	apiAddr := api.HTTPAddr
	api.HTTPAddr = probes
	g.Run(t, stack.Gateway, stack.NodeState, stack.TaskFailure, stack.Usage)
	api.AwaitReady(t)
	got, _ := httpCall(t, http.DefaultClient, http.MethodGet, "http://"+probes+"/v1/info", "")
	expect(t, "the API on the probes' port", got, http.StatusNotFound)

	client := &stack.Client{ServerURL: "https://" + apiAddr, GatewayAddr: "https://" + g.GatewayAddr}
	cli := func(token, subcommand string, args ...string) stack.Result {
		return client.CLI(t, subcommand, append(args, "--token", token, "--ca-file", cert, "--cert-file", cert, "--key-file", key)...)
	}
	awaitOwners := func() {
		stack.Eventually(t, "api reaches both owners", func() error { return differ(cli(g.admin, "republish").Stderr, "") })
	}
	awaitOwners()
	admin := strings.TrimSpace(cli(g.admin, "tokens create", "simulator", "--role=admin").Output(t))
	cli(admin, "simulate", "--duration=300ms", "--nodes=4").Output(t)
	if untrusting := client.CLI(t, "nodes", "--token", g.admin); !strings.Contains(untrusting.Stderr, "--ca-file") {
		t.Errorf("without the authority, the CLI says: %s", untrusting.Stderr)
	}

	// Like OSMO's operator, this client offers both h2 and HTTP/1.1.
	osmo := &http.Client{Transport: &http.Transport{TLSClientConfig: first.Clone(), ForceAttemptHTTP2: true}}
	agent := strings.TrimSpace(cli(g.admin, "tokens create", "prod", "--role=agent", "-b=prod").Output(t))
	_, got = exchangeAt(t, osmo, client.GatewayAddr, agent)
	expect(t, "the exchange", got, http.StatusOK)

	ports := append(each(g.Replicas(serving...), func(p *stack.Process) string { return p.GRPCAddr }), apiAddr)
	for _, addr := range ports {
		must(t, greet(addr, first))
		if greet(addr, &tls.Config{RootCAs: first.RootCAs}) == nil {
			t.Errorf("%s let in a client with no certificate", addr)
		}
	}
	second := mountCertificate(t, dir)
	for _, addr := range ports {
		stack.Eventually(t, addr+" has the new certificate and authority", func() error { return greet(addr, second) })
		old := &tls.Config{RootCAs: second.RootCAs, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &first.Certificates[0], nil }}
		if greet(addr, old) == nil {
			t.Errorf("%s let in a client of the old authority", addr)
		}
	}
	// Its callers now have to connect again, with their new files.
	g.Process(stack.TaskFailure).Kill(t)
	g.Process(stack.TaskFailure).Launch(t)
	awaitOwners()
}
