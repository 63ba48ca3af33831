package kube

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/muster/integration/internal/servers"
	"example.com/muster/integration/internal/stack"
)

// KubeconfigForAccount returns the path of a file that holds a token of an existing service account.
func (c *Cluster) KubeconfigForAccount(t testing.TB, namespace, name string) string {
	t.Helper()
	granted, err := c.Core.ServiceAccounts(namespace).CreateToken(stack.Context(t), name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	must(t, err)
	return c.kubeconfig(t, fmt.Sprintf("{token: %q}", granted.Status.Token))
}

// KubeconfigForUser returns the path of a file with the rights that RBAC gives to a user.
func (c *Cluster) KubeconfigForUser(t testing.TB, name string) string {
	t.Helper()
	return c.kubeconfig(t, fmt.Sprintf("{token: %q, as: %q}", c.Config.BearerToken, name))
}

// KubeconfigVia copies a kubeconfig so that it leads to addr, a loopback proxy for Addr.
func (c *Cluster) KubeconfigVia(t testing.TB, kubeconfig, addr string) string {
	t.Helper()
	content, err := os.ReadFile(kubeconfig)
	must(t, err)
	return c.write(t, servers.UniqueName(), bytes.ReplaceAll(content, []byte(c.Addr), []byte(addr)))
}

// Create posts an object, in YAML or JSON, to a collection such as /apis/batch/v1/namespaces/default/jobs.
// It returns the object as stored, in JSON.
func (c *Cluster) Create(t testing.TB, collection, manifest string) []byte {
	t.Helper()
	result := c.Core.RESTClient().Post().AbsPath(collection).SetHeader("Content-Type", "application/yaml").
		SetHeader("Accept", "application/json").Body([]byte(manifest)).Do(stack.Context(t))
	must(t, result.Error())
	stored, _ := result.Raw() // Error has just reported on it.
	return stored
}

func (c *Cluster) kubeconfig(t testing.TB, user string) string {
	t.Helper()
	return c.write(t, servers.UniqueName(), fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: test, user: %s}]
`, c.Addr, c.certificate(), user))
}
