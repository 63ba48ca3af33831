package integration

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"example.com/muster/integration/internal/stack"
)

const (
	alertsFile    = "infra/helm/muster/monitoring/alerts.yaml"
	dashboardFile = "infra/helm/muster/monitoring/dashboard.json"
)

// scrapeTargets says which hosts compose.yaml's Prometheus asks, and on which port.
func scrapeTargets(t *testing.T) (hosts []string, port int) {
	t.Helper()
	var config struct {
		Jobs []struct {
			DNS []struct {
				Names []string
				Port  int
			} `json:"dns_sd_configs"`
		} `json:"scrape_configs"`
	}
	must(t, yaml.Unmarshal(repositoryFile(t, "infra/monitoring/prometheus.yaml"), &config))
	return config.Jobs[0].DNS[0].Names, config.Jobs[0].DNS[0].Port
}

// monitoringQueries lists the PromQL of every alert and panel.
func monitoringQueries(t *testing.T) (queries []string) {
	t.Helper()
	type query struct{ Expr string }
	var files struct {
		Groups []struct{ Rules []query }
		Panels []struct{ Targets []query }
	}
	must(t, yaml.Unmarshal(repositoryFile(t, alertsFile), &files))
	must(t, yaml.Unmarshal(repositoryFile(t, dashboardFile), &files))
	if len(files.Groups) == 0 || len(files.Panels) == 0 {
		t.Fatalf("found %d groups of alerts and %d panels", len(files.Groups), len(files.Panels))
	}
	expr := func(q query) string { return q.Expr }
	for _, group := range files.Groups {
		queries = append(queries, each(group.Rules, expr)...)
	}
	for _, panel := range files.Panels {
		queries = append(queries, each(panel.Targets, expr)...)
	}
	return queries
}

// expectMonitoredMetrics requires that some service exports each metric that a query names.
func expectMonitoredMetrics(t *testing.T, services []*stack.Process) {
	t.Helper()
	// A word with an underscore is a metric, unless it is a function or a variable of Grafana's.
	words := regexp.MustCompile(`\$?\w+_\w+\(?`).FindAllString(strings.Join(monitoringQueries(t), " "), -1)
	missing := slices.DeleteFunc(words, func(word string) bool { return strings.ContainsAny(word, "$(") })
	if len(missing) == 0 {
		t.Fatal("the queries name no metric")
	}
	stack.Eventually(t, "the monitored metrics are exported", func() error {
		for _, p := range services {
			response, err := http.Get("http://" + p.HTTPAddr + "/metrics")
			must(t, err)
			text, err := io.ReadAll(response.Body)
			must(t, err)
			must(t, response.Body.Close())
			missing = slices.DeleteFunc(missing, func(name string) bool {
				return strings.Contains(string(text), "\n"+name+"{") || strings.Contains(string(text), "\n"+name+" ")
			})
		}
		if len(missing) > 0 {
			return fmt.Errorf("no service has %v", missing)
		}
		return nil
	})
}

func TestDashboardQueriesParse(t *testing.T) {
	takeTurn(t)
	var rules []any
	for _, query := range monitoringQueries(t) {
		rules = append(rules, map[string]string{"record": "panel", "expr": strings.ReplaceAll(query, "$__rate_interval", "1m")})
	}
	file := yamlFile(t, map[string]any{"groups": []any{map[string]any{"name": "dashboard", "rules": rules}}})
	_, err := deployTool(t, "promtool", "check", "rules", "--lint=none", file)
	must(t, err)
}
