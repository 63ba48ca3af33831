package integration

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/muster/integration/internal/osmo"
	"example.com/muster/integration/internal/servers"
	"example.com/muster/integration/internal/stack"
)

// testChartRuns does the kubelet's part: it fills in Secrets, and runs the Jobs and then the Deployments.
func testChartRuns(t *testing.T, broker string) {
	objects := renderChart(t, "muster", "least", "--set=postgres.setupSecret=admin,postgres.url=postgres://postgres:5432/postgres",
		"--set=tls.existingSecret=tls,tls.clientCASecret=tls,settings.topic-prefix=chart.,settings.topic-partitions=1",
		`--set-json=xidTable={"999": {"kind": "fault", "meaning": "it is made up: \"here\"", "action": "Do nothing."}}`)
	database, err := url.Parse(servers.NewPostgres(t, map[string]string{"fsync": "off"}).URL())
	must(t, err)
	password, _ := database.User.Password()
	identity := servers.NewIdentity(t, "muster")
	variables := map[string]string{"admin/username": database.User.Username(), "admin/password": password}
	files := map[string]string{"tls/tls.crt": identity.CertFile, "tls/tls.key": identity.KeyFile, "tls/ca.crt": identity.CertFile}
	for _, key := range []string{"service-token", "admin-token"} {
		files["muster-auth/"+key] = filepath.Join(t.TempDir(), key)
		must(t, os.WriteFile(files["muster-auth/"+key], []byte(rand.Text()+rand.Text()), 0o600))
	}

	network := containerNetwork{"kafka:9092": broker, "postgres:5432": database.Host}
	host := func(o chartObject) string { return o.Metadata.Name + "." + o.Metadata.Namespace + ".svc" }
	ofKind := map[string][]chartObject{}
	for _, o := range objects {
		ofKind[o.Kind] = append(ofKind[o.Kind], o)
		if o.Kind == "Deployment" {
			network.listen(t, host(o), o.container())
		}
	}
	container := func(o chartObject) stack.Container {
		c, mounted := network.onLoopback(t, host(o), o.container()), o.secretFiles()
		for name, value := range c.Env {
			if file, ok := files[mounted[value]]; ok {
				c.Env[name] = file
			} else if secret, ok := variables[value]; ok {
				c.Env[name] = secret
			} else if content, ok := o.configFiles(objects)[value]; ok {
				c.Env[name] = secretFile(t, content)
			} // Each role's password is the name of its key.
		}
		return c
	}

	// The setup comes first, and is safe to run again among the migrations.
	for _, job := range append([]chartObject{objects["Job/muster-database-setup"]}, ofKind["Job"]...) {
		c := container(job)
		_, err := outputOrStderr(c.Command(t, c.Args...))
		must(t, err)
	}
	for _, p := range each(ofKind["Deployment"], func(o chartObject) *stack.Process {
		return container(o).Launch(t, network[host(o)+":8081"])
	}) {
		p.AwaitReady(t)
	}

	cli := stack.Container{Name: "muster", Program: "muster", Env: map[string]string{
		"MUSTER_SERVER": "https://" + network["muster-api.least.svc:8080"], "MUSTER_CA_FILE": identity.CertFile,
		"MUSTER_CERT_FILE": identity.CertFile, "MUSTER_KEY_FILE": identity.KeyFile,
	}}
	asAdmin := func(args ...string) (string, error) {
		output, err := outputOrStderr(cli.Command(t, append(args, "--token-file="+files["muster-auth/admin-token"])...))
		return string(output), err
	}
	stranger := cli.Command(t, "nodes")
	_, _ = stranger.Output() // Its exit code says how it went.
	expect(t, "the exit code of a caller with no token", stranger.ProcessState.ExitCode(), 5)

	var script string
	stack.Eventually(t, "the backend is added", func() (err error) {
		script, err = asAdmin("backends", "add", "sim-us-east")
		return err
	})
	secretCommand, helmCommand, _ := strings.Cut(script, "\n")
	_, err = deployTool(t, "helm", append([]string{"template"}, strings.Fields(helmCommand)[2:]...)...)
	must(t, err)

	pair, err := tls.LoadX509KeyPair(identity.CertFile, identity.KeyFile)
	must(t, err)
	trusted := x509.NewCertPool()
	trusted.AddCert(pair.Leaf)
	clients, osmoURL := httpClients(&tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: trusted}), "https://"+network["muster-gateway.least.svc:8080"]
	var jwt string
	for _, client := range clients {
		jwt, _ = exchangeAt(t, client, osmoURL, strings.Fields(secretCommand)[2])
		expect(t, "the dots in the JWT from the exchange's own port", strings.Count(jwt, "."), 2)
	}
	rules, err := osmo.Login{Backend: "sim-us-east", Header: http.Header{"Authorization": {"Bearer " + jwt}}, Client: clients[0]}.Open(t, osmoURL, "control").Next(t)
	must(t, err)
	expect(t, "the first frame on that port's control socket", rules.Type, "node_conditions")

	simulator := cli
	simulator.Args = []string{"simulate", "--backends=1", "--nodes=4", "--failure-interval=0", "--token=" + strings.Fields(secretCommand)[2],
		"--gateway=https://" + network["muster-gateway.least.svc:50051"]}
	simulator.Launch(t, "")
	stack.Eventually(t, "the nodes show", func() error {
		table, err := asAdmin("nodes", "--output=csv")
		if err == nil && strings.Count(table, "\nsim-us-east,") != 4 {
			err = fmt.Errorf("the nodes are:\n%s", table)
		}
		return err
	})
}
