package kube

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/muster/integration/internal/stack"
)

// An Event is one line of a recording of a cluster's watches.
type Event struct {
	// Seconds are counted from the recording's start.
	Seconds float64         `json:"seconds"`
	Type    string          `json:"type"`
	Object  json.RawMessage `json:"object"`
}

var timestamps = regexp.MustCompile(`20\d\d-\d\d-\d\dT\d\d:\d\d:\d\dZ`)

// ReadRecording gives its node another name, and moves its times so that the last is now.
func ReadRecording(t testing.TB, path, node string) (events []Event) {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	parse := func(text []byte) time.Time {
		at, err := time.Parse(time.RFC3339, string(text))
		must(t, err)
		return at
	}
	shift := time.Since(parse(slices.MaxFunc(timestamps.FindAll(content, -1), bytes.Compare))).Truncate(time.Second)
	content = timestamps.ReplaceAllFunc(content, func(text []byte) []byte { return parse(text).Add(shift).AppendFormat(nil, time.RFC3339) })
	for line := range bytes.Lines(bytes.ReplaceAll(content, []byte(`"localhost"`), fmt.Appendf(nil, "%q", node))) {
		var event Event
		must(t, json.Unmarshal(line, &event))
		events = append(events, event)
	}
	return events
}

// A Player is an API server that has nothing but what it is told to play, for one agent.
type Player struct {
	// Kubeconfig is the path of a file that leads to it.
	Kubeconfig string

	watches map[string]chan Event
	// jobs holds the JSON of each Job, by name.
	jobs sync.Map
}

// NewPlayer lasts until the test ends.
func NewPlayer(t testing.TB) *Player {
	t.Helper()
	p := &Player{watches: map[string]chan Event{"Node": make(chan Event), "Pod": make(chan Event), "Event": make(chan Event)}}
	routes := http.NewServeMux()
	for kind, events := range p.watches {
		routes.HandleFunc("/api/v1/"+strings.ToLower(kind)+"s", func(w http.ResponseWriter, r *http.Request) {
			if r.FormValue("watch") == "" {
				fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "%sList", "metadata": {"resourceVersion": "1"}}`, kind)
				return
			}
			for http.NewResponseController(w).Flush() == nil {
				select {
				case <-r.Context().Done():
					return
				case event := <-events:
					fmt.Fprintf(w, `{"type": %q, "object": %s}`, event.Type, event.Object)
				}
			}
		})
	}
	routes.HandleFunc("/api/v1/namespaces/kube-system", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"uid": "recorded"}}`)
	})
	routes.HandleFunc("/apis/batch/v1/namespaces/{namespace}/jobs/{name}", func(w http.ResponseWriter, r *http.Request) {
		if job, known := p.jobs.Load(r.PathValue("name")); known {
			fmt.Fprint(w, job)
		} else {
			http.NotFound(w, r)
		}
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		routes.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	p.Kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(p.Kubeconfig, fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: test,
  contexts: [{name: test, context: {cluster: test}}], clusters: [{name: test, cluster: {server: %q}}]}`, server.URL), 0o600))
	return p
}

// SetJob gives the Job with a name and uid a status, in JSON.
func (p *Player) SetJob(name, uid, status string) {
	p.jobs.Store(name, fmt.Sprintf(`{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": %q, "uid": %q}, "status": %s}`, name, uid, status))
}

// Play sends each event to its watch, without the pauses between them.
func (p *Player) Play(t testing.TB, events ...Event) {
	t.Helper()
	for _, event := range events {
		var object struct{ Kind string }
		must(t, json.Unmarshal(event.Object, &object))
		select {
		case p.watches[object.Kind] <- event:
		case <-stack.Context(t).Done():
			t.Fatalf("nobody watches the kind %q", object.Kind)
		}
	}
}
