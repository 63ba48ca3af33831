// Package kube gives tests a cluster on loopback and under RBAC. Its control plane is Kubernetes'
// own, and its nodes have a stand-in for their kubelets.
package kube

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"example.com/muster/integration/internal/servers"
	"example.com/muster/integration/internal/stack"
)

// A Cluster lasts until the test that made it ends.
type Cluster struct {
	// Addr is the API server's HOST:PORT.
	Addr string
	// Kubeconfig is the path of the administrator's file. Config and Core have the same rights.
	Kubeconfig string
	Config     *rest.Config
	Core       *corev1client.CoreV1Client
	Kubelets   *Kubelets

	dir       string
	apiServer *program
}

// New starts a whole cluster, installing its programs if need be.
func New(t testing.TB) *Cluster {
	t.Helper()
	c := NewAPI(t)
	common := []string{"--kubeconfig=" + c.Kubeconfig, "--secure-port=0", "--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=500"}
	// A busy test machine must not pass for a dead node, so Kubelets.PowerOff says when there is one.
	newProgram(t, "kube-controller-manager", append(common, "--node-monitor-grace-period=1h", "--node-startup-grace-period=1h")...).start(t)
	newProgram(t, "kube-scheduler", common...).start(t)
	c.Kubelets = startKubelets(t, c.Core)
	c.awaitAccount(t, metav1.NamespaceDefault)
	return c
}

// AddNamespace returns once pods can be created in it.
func (c *Cluster) AddNamespace(t testing.TB, name string) {
	t.Helper()
	c.Create(t, "/api/v1/namespaces", "{apiVersion: v1, kind: Namespace, metadata: {name: "+name+"}}")
	c.awaitAccount(t, name)
}

func (c *Cluster) awaitAccount(t testing.TB, namespace string) {
	t.Helper()
	stack.Eventually(t, "the controllers have made the default account", func() error {
		_, err := c.Core.ServiceAccounts(namespace).Get(stack.Context(t), "default", metav1.GetOptions{})
		return err
	})
}

// NewAPI starts only an API server, with more flags if need be, for tests that run no pods.
func NewAPI(t testing.TB, flags ...string) *Cluster {
	t.Helper()
	c := &Cluster{Addr: servers.FreeAddr(t), dir: t.TempDir()}
	storage, peers := "http://"+servers.FreeAddr(t), "http://"+servers.FreeAddr(t)
	newProgram(t, "etcd", "--data-dir="+filepath.Join(c.dir, "etcd"), "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls="+storage, "--advertise-client-urls="+storage,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=default="+peers).start(t)

	token := rand.Text()
	signingKey := c.write(t, "accounts.key", newKey(t))
	host, port, _ := net.SplitHostPort(c.Addr)
	c.apiServer = newProgram(t, "kube-apiserver", append(flags, "--etcd-servers="+storage,
		"--bind-address="+host, "--advertise-address="+host, "--secure-port="+port, "--cert-dir="+c.dir,
		"--token-auth-file="+c.write(t, "tokens.csv", []byte(token+",admin,admin,system:masters\n")),
		"--authorization-mode=RBAC", "--service-account-issuer=https://"+c.Addr,
		"--service-account-key-file="+signingKey, "--service-account-signing-key-file="+signingKey,
		"--service-cluster-ip-range=10.0.0.0/24", "--endpoint-reconciler-type=none")...)
	c.apiServer.start(t)

	c.Kubeconfig = c.kubeconfig(t, fmt.Sprintf("{token: %q}", token))
	c.Config = &rest.Config{Host: "https://" + c.Addr, BearerToken: token, QPS: -1}
	c.Config.CAFile = c.certificate()
	stack.Eventually(t, "the API server has made its certificate", func() (err error) {
		c.apiServer.requireRunning(t)
		_, err = os.Stat(filepath.Join(c.dir, "apiserver.key"))
		if err == nil {
			c.Core, err = corev1client.NewForConfig(c.Config)
		}
		return err
	})
	c.awaitReady(t)
	return c
}

// Stop kills the API server. etcd and its data stay.
func (c *Cluster) Stop() { c.apiServer.kill() }

// Start ends Stop, on the same port.
func (c *Cluster) Start(t testing.TB) {
	t.Helper()
	c.apiServer.start(t)
	c.awaitReady(t)
}

func (c *Cluster) awaitReady(t testing.TB) {
	t.Helper()
	stack.Eventually(t, "the API server is ready", func() error {
		c.apiServer.requireRunning(t)
		if err := c.Core.RESTClient().Get().AbsPath("/readyz").Do(stack.Context(t)).Error(); err != nil {
			return err
		}
		_, err := c.Core.Namespaces().Get(stack.Context(t), metav1.NamespaceDefault, metav1.GetOptions{})
		return err
	})
}

func (c *Cluster) certificate() string { return filepath.Join(c.dir, "apiserver.crt") }

func (c *Cluster) write(t testing.TB, name string, content []byte) (path string) {
	t.Helper()
	path = filepath.Join(c.dir, name)
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func newKey(t testing.TB) []byte {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	must(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
