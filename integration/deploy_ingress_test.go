package integration

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"
)

// httpClients returns one client that speaks only HTTP/1.1 and one that speaks only HTTP/2, as proxies do.
func httpClients(config *tls.Config) []*http.Client {
	var first, second http.Protocols
	first.SetHTTP1(true)
	second.SetHTTP2(true)
	second.SetUnencryptedHTTP2(true)
	return each([]*http.Protocols{&first, &second}, func(protocols *http.Protocols) *http.Client {
		return &http.Client{Transport: &http.Transport{Protocols: protocols, TLSClientConfig: config.Clone()}}
	})
}

// ingressOf follows each path of an Ingress through its Service to the variable that opens the
// container's port. It also returns the annotations for ingress-nginx, without their prefix.
func ingressOf(t *testing.T, objects map[string]chartObject, name string) (routes []string, nginx map[string]string) {
	t.Helper()
	var (
		ingress networkingv1.Ingress
		service corev1.Service
	)
	must(t, yaml.Unmarshal([]byte(objects["Ingress/"+name].text), &ingress))
	name = ingress.Spec.Rules[0].HTTP.Paths[0].Backend.Service.Name
	must(t, yaml.Unmarshal([]byte(objects["Service/"+name].text), &service))
	deployment := objects["Deployment/"+name]
	variables, addrs, targets := map[string]string{}, map[string]string{}, map[string]string{}
	for variable, value := range deployment.container().Env {
		variables[value] = variable
	}
	for _, port := range deployment.Spec.Template.Spec.Containers[0].Ports {
		addrs[port.Name] = fmt.Sprint(":", port.ContainerPort)
	}
	for _, port := range service.Spec.Ports {
		targets[port.Name] = port.TargetPort.String()
	}
	for _, path := range ingress.Spec.Rules[0].HTTP.Paths {
		routes = append(routes, fmt.Sprint(*path.PathType, " ", path.Path, " ", variables[addrs[targets[path.Backend.Service.Port.Name]]]))
	}
	nginx = map[string]string{}
	for key, value := range ingress.Annotations {
		if setting, ok := strings.CutPrefix(key, "nginx.ingress.kubernetes.io/"); ok {
			nginx[setting] = value
		}
	}
	return routes, nginx
}

func TestChartsIngressesCarryStreamsAndSockets(t *testing.T) {
	takeTurn(t)
	objects := renderChart(t, "muster", "least", "--set=services.gateway.ingress.host=gateway.example,services.api.ingress.host=api.example",
		`--set-string=services.api.ingress.annotations.nginx\.ingress\.kubernetes\.io/proxy-send-timeout=5`)
	routes, nginx := ingressOf(t, objects, "muster-gateway")
	expect(t, "the gateway's routes", routes, []string{"Prefix / MUSTER_GRPC_ADDR"})
	expect(t, "its annotations", nginx,
		map[string]string{"backend-protocol": "GRPC", "proxy-body-size": "0", "proxy-read-timeout": "86400", "proxy-send-timeout": "86400"})
	routes, nginx = ingressOf(t, objects, "muster-gateway-osmo")
	expect(t, "OSMO's routes", routes, []string{"Prefix /api MUSTER_OSMO_HTTP_ADDR"})
	expect(t, "their annotations", nginx, map[string]string{
		"backend-protocol": "HTTP", "enable-access-log": "false", "proxy-body-size": "0", "proxy-read-timeout": "86400", "proxy-send-timeout": "86400",
	})
	routes, nginx = ingressOf(t, objects, "muster-api")
	expect(t, "the API's routes", routes, []string{"Prefix / MUSTER_HTTP_ADDR"})
	expect(t, "its annotations, one of them the user's", nginx,
		map[string]string{"backend-protocol": "HTTP", "proxy-buffering": "off", "proxy-read-timeout": "86400", "proxy-send-timeout": "5"})

	objects = renderChart(t, "muster", "everything")
	for name, want := range map[string]string{"muster-gateway": "GRPCS", "muster-gateway-osmo": "HTTPS", "muster-api": "HTTPS"} {
		_, nginx = ingressOf(t, objects, name)
		expect(t, "the protocol of "+name+" with TLS", nginx["backend-protocol"], want)
	}
	for name, want := range map[string]string{"muster-gateway": "GRPCS", "muster-gateway-osmo": "HTTPS"} {
		expect(t, "the user's own protocol on "+name, strings.Contains(objects["Ingress/"+name].text, "example.com/protocol: "+want), true)
	}
}
