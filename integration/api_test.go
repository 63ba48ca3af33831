package integration

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"example.com/muster/integration/internal/servers"
	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
)

func TestLists(t *testing.T) {
	takeTurn(t)
	s := stack.Start(t, stack.Config{})
	var hosts, attempts []string
	for i := range 7 {
		host := fmt.Sprint("n", i)
		hosts = append(hosts, host)
		// Retry 10 sorts before 2 as text.
		attempts = append(attempts, host+"#2", host+"#10")
		s.Send(t, "paged", node(1, host, "8"), pod(1, host, host, "RUNNING", retry(10)), pod(1, host, host, "FAILED", retry(2)))
	}
	s.Send(t, "paged", node(1, "removed", "8"), remove(2, "removed"))
	s.Send(t, "small", smallStory()...)
	s.Send(t, "text", pod(1, "t", "a", "FAILED", stack.Saying(awkwardText)))
	s.Settle(t)

	t.Run("pages hold every row once, in order", func(t *testing.T) {
		for size, wantPages := range map[int][]int{1: {7, 14}, 3: {3, 5}, 7: {1, 2}, 0: {1, 1}, 1_000_000: {1, 1}} {
			query := url.Values{"backend": {"paged"}, "page_size": {fmt.Sprint(size)}}
			nodePages, err := stack.Pages[*musterv1.ListNodesResponse](s.Client, "/v1/nodes", query)
			must(t, err)
			taskPages, err := stack.Pages[*musterv1.ListTasksResponse](s.Client, "/v1/tasks", query)
			must(t, err)
			var gotHosts, gotAttempts []string
			for _, page := range nodePages {
				gotHosts = append(gotHosts, hostnames(page.GetNodes())...)
			}
			for _, page := range taskPages {
				for _, task := range page.GetTasks() {
					gotAttempts = append(gotAttempts, fmt.Sprint(task.GetTaskUuid(), "#", task.GetRetryId()))
				}
			}
			expect(t, fmt.Sprint("pages of size ", size), []int{len(nodePages), len(taskPages)}, wantPages)
			expect(t, "nodes", gotHosts, hosts)
			expect(t, "attempts", gotAttempts, attempts)
		}
	})
	t.Run("pages cross backends, and removed nodes show when asked for", func(t *testing.T) {
		nodes, err := s.ListNodes(url.Values{"page_size": {"2"}, "include_removed": {"true"}})
		must(t, err)
		expect(t, "nodes", hostnames(nodes), append(hosts, "removed", "goes", "stays"))
	})
	t.Run("bad paging is refused by name", func(t *testing.T) {
		pages, err := stack.Pages[*musterv1.ListNodesResponse](s.Client, "/v1/nodes", url.Values{"page_size": {"1"}})
		must(t, err)
		token := pages[0].GetNextPageToken()
		for _, bad := range []struct{ path, parameter, value string }{
			{"/v1/nodes", "page_token", "nonsense"},
			{"/v1/nodes", "page_token", token[:len(token)-3]},
			{"/v1/tasks", "page_token", token},
			{"/v1/tasks", "page_token", "\x00'"},
			{"/v1/nodes", "page_size", "-1"},
			{"/v1/tasks", "page_size", "many"},
		} {
			_, err := s.Get(bad.path, url.Values{bad.parameter: {bad.value}})
			if refusal, ok := errors.AsType[*stack.HTTPError](err); !ok || refusal.Status != http.StatusBadRequest || !strings.Contains(refusal.Body, bad.parameter) {
				t.Errorf("%q gave %v", bad, err)
			}
		}
	})
	t.Run("an unknown backend has empty lists", func(t *testing.T) {
		for _, list := range []string{"nodes", "tasks"} {
			for _, backend := range []string{"never-heard-of", "' OR true --", "\x00"} {
				body, err := s.Get("/v1/"+list, url.Values{"backend": {backend}})
				must(t, err)
				expect(t, list, compact(t, body), compact(t, []byte(`{"`+list+`": [], "next_page_token": ""}`)))
			}
		}
	})
	t.Run("rows have the promised fields", func(t *testing.T) {
		for list, promised := range map[string]string{
			"nodes": `{"backend": "small", "hostname": "stays", "available": true, "conditions": ["Ready"], "labels": {}, "taints": [],
				"allocatable": {"nvidia.com/gpu": "8"}, "usage": {"nvidia.com/gpu": "2"}, "non_workflow_usage": {"nvidia.com/gpu": "0"}}`,
			"tasks": `{"backend": "small", "workflow_uuid": "workflow", "task_uuid": "runs", "retry_id": 0, "node": "stays",
				"status": "RUNNING", "exit_code": null, "message": ""}`,
		} {
			body, err := s.Get("/v1/"+list, url.Values{"backend": {"small"}})
			must(t, err)
			rows := decodeJSON(t, body)[list].([]any)
			for field, want := range decodeJSON(t, []byte(promised)) {
				expect(t, list+"."+field, rows[len(rows)-1].(map[string]any)[field], want)
			}
		}
	})
	t.Run("gRPC gives what HTTP gives", func(t *testing.T) {
		fleet := musterv1.NewFleetServiceClient(stack.Dial(t, s.Process(stack.API).GRPCAddr))
		resp, err := fleet.ListNodes(stack.Context(t), &musterv1.ListNodesRequest{Backend: "paged"})
		must(t, err)
		expect(t, "nodes", resp.GetNodes(), s.Nodes(t, "paged"))
	})
	t.Run("the CLI", func(t *testing.T) { testCLI(t, s) })
}

const awkwardText = "=1+1, \"quoted\"\nsecond line \x1b[2J"

func testCLI(t *testing.T, s *stack.Stack) {
	for list, want := range map[string]struct{ table, csv map[string][]string }{
		"nodes": {
			table: map[string][]string{"HOSTNAME": {"stays"}, "GPU": {"2/8"}},
			csv:   map[string][]string{"hostname": {"stays"}, "usage": {"nvidia.com/gpu=2"}},
		},
		"tasks": {
			table: map[string][]string{"TASK": {"dies", "runs"}, "STATUS": {"FAILED_BACKEND_ERROR", "RUNNING"}},
			csv:   map[string][]string{"task_uuid": {"dies", "runs"}, "exit_code": {"3001", ""}},
		},
	} {
		body, err := s.Get("/v1/"+list, url.Values{"backend": {"small"}})
		must(t, err)
		printed := s.CLI(t, list, "--backend=small", "--output=json").Output(t)
		expect(t, list+" as JSON", compact(t, []byte(printed)), compact(t, body))

		table := strings.Split(strings.TrimSpace(s.CLI(t, list, "--backend=small").Output(t)), "\n")
		expectColumns(t, each(table, strings.Fields), want.table)
		expectColumns(t, readCSV(t, s.CLI(t, list, "--backend=small", "--output=csv")), want.csv)
	}

	expectColumns(t, readCSV(t, s.CLI(t, "tasks", "--backend=text", "--output=csv")), map[string][]string{"message": {"'" + awkwardText}})
	if table := s.CLI(t, "tasks", "--backend=text").Output(t); strings.Count(table, "\n") != 2 || strings.Contains(table, "\x1b") {
		t.Errorf("a message's control characters reached the table: %q", table)
	}
	if result := s.CLI(t, "nodes", "--output=yaml"); result.ExitCode == 0 || !strings.Contains(result.Stderr, "table, json, csv") {
		t.Errorf("an unknown format gave %+v", result)
	}
	away := servers.FreeAddr(t)
	if result := s.CLI(t, "nodes", "--server=http://"+away); result.ExitCode == 0 || !strings.Contains(result.Stderr, away) {
		t.Errorf("a server that is away gave %+v", result)
	}
}

func readCSV(t *testing.T, result stack.Result) [][]string {
	t.Helper()
	rows, err := csv.NewReader(strings.NewReader(result.Output(t))).ReadAll()
	must(t, err)
	return rows
}

func expectColumns(t *testing.T, rows [][]string, want map[string][]string) {
	t.Helper()
	got := map[string][]string{}
	for i, name := range rows[0] {
		if want[name] != nil {
			got[name] = each(rows[1:], func(row []string) string { return row[i] })
		}
	}
	expect(t, "columns", got, want)
}

func decodeJSON(t *testing.T, text []byte) (object map[string]any) {
	t.Helper()
	must(t, json.Unmarshal(text, &object))
	return object
}

// compact is JSON with sorted keys and no spaces.
func compact(t *testing.T, text []byte) string {
	t.Helper()
	sorted, err := json.Marshal(decodeJSON(t, text))
	must(t, err)
	return string(sorted)
}
