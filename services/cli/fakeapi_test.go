package cli_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"example.com/muster/services/cli"
	"example.com/muster/services/internal/base/command"
)

// token keeps the commands from looking for that of a trial.
const token = "a-token-for-the-tests"

// answers maps a request to the body of its response. A request is "METHOD PATH", with "#TOKEN" added
// for a later page or a resumed watch. A body that starts with a number is sent with that status.
type answers map[string]string

// A result is all that a command did.
type result struct {
	stdout, stderr string
	// err is the error's text, and code the exit code that it stands for.
	err  string
	code int
	// requests has "METHOD URL BODY" for each request, in order, with the spaces in the body removed.
	requests []string
}

// muster runs a command against a server that gives the answers. A request that has no answer fails
// the test, unless it resumes a watch: that interrupts the command, as Ctrl-C would.
func muster(t *testing.T, canned answers, stdin string, args ...string) result {
	t.Helper()
	ctx, interrupt := context.WithTimeout(t.Context(), time.Minute)
	defer interrupt()
	var (
		mu       sync.Mutex
		requests []string
	)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A short body fails the test's comparison.
		mu.Lock()
		defer mu.Unlock()
		url := strings.TrimSuffix(r.URL.RequestURI(), "?")
		requests = append(requests, strings.TrimSpace(r.Method+" "+url+" "+strings.ReplaceAll(string(body), " ", "")))

		query := r.URL.Query()
		key := strings.TrimSuffix(r.Method+" "+r.URL.EscapedPath()+"#"+query.Get("page_token")+query.Get("resume_token"), "#")
		answer, ok := canned[key]
		if !ok && query.Has("resume_token") {
			interrupt()
		} else if !ok {
			t.Errorf("no answer for %s", key)
		}
		first, rest, _ := strings.Cut(answer, " ")
		if status, err := strconv.Atoi(first); err == nil {
			w.WriteHeader(status)
			answer = rest
		}
		_, _ = io.WriteString(w, answer) // The command may have gone.
	}))
	defer server.Close()

	// The flags go before any "--", which ends them.
	at := slices.Index(args, "--")
	if at < 0 {
		at = len(args)
	}
	r := execute(ctx, stdin, slices.Insert(slices.Clone(args), at, "--server", server.URL, "--token", token)...)
	mu.Lock()
	defer mu.Unlock()
	r.requests = requests
	return r
}

func execute(ctx context.Context, stdin string, args ...string) result {
	var stdout, stderr strings.Builder
	root := cli.Root()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	r := result{stdout: stdout.String(), stderr: stderr.String()}
	if err != nil {
		r.err = err.Error()
		r.code = command.ExitFailure
	}
	if exit, ok := errors.AsType[*command.ExitError](err); ok {
		r.code = exit.Code
	}
	return r
}

// prints checks that the command succeeded with this output. The first line break of want is ignored.
func (r result) prints(t *testing.T, want string) {
	t.Helper()
	if r.code != 0 {
		t.Errorf("exit code %d: %s", r.code, r.err)
	}
	same(t, "standard output", r.stdout, strings.TrimPrefix(want, "\n"))
}

func (r result) fails(t *testing.T, code int, text string) {
	t.Helper()
	if r.code != code || !strings.Contains(r.err, text) {
		t.Errorf("got exit code %d and %q, want %d and %q", r.code, r.err, code, text)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
