package integration

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"example.com/muster/integration/internal/servers"
	"example.com/muster/integration/internal/stack"
)

// A terminal is an operator's shell: a folder, and the variables exported in it.
type terminal struct {
	dir string
	env []string
}

func newTerminal(t *testing.T, exports ...string) terminal {
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "MUSTER_") })
	return terminal{t.TempDir(), append(inherited, exports...)}
}

// terminalFor points the debugging commands at a stack on the shared Kafka.
func terminalFor(t *testing.T, s *stack.Stack) terminal {
	return newTerminal(t, "MUSTER_KAFKA_BROKERS="+strings.Join(servers.KafkaBrokers(t), ","), "MUSTER_TOPIC_PREFIX="+s.Prefix)
}

func (term terminal) with(exports ...string) terminal {
	return terminal{term.dir, slices.Concat(term.env, exports)}
}

func (term terminal) command(t *testing.T, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(stack.Context(t), program, args...)
	cmd.Dir, cmd.Env = term.dir, term.env
	return cmd
}

func (term terminal) run(t *testing.T, input, program string, args ...string) stack.Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := term.command(t, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		must(t, err)
	}
	return stack.Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
}

func (term terminal) muster(t *testing.T, args ...string) stack.Result {
	t.Helper()
	return term.run(t, "", stack.Binary(t, "muster"), args...)
}

// rowsOf runs a command with --output json, and returns the rows of its one list.
func rowsOf[T any](t *testing.T, term terminal, args ...string) (rows []T) {
	t.Helper()
	result := term.muster(t, append(args, "--output=json")...)
	var lists map[string][]T
	if err := json.Unmarshal([]byte(result.Stdout), &lists); err != nil || len(lists) != 1 {
		t.Fatalf("muster %v did not print one list (%v):\n%s%s", args, err, result.Stdout, result.Stderr)
	}
	for _, list := range lists {
		rows = list
	}
	return rows
}

// doctorFindings maps each of the doctor's checks that is not OK to "status: detail; fix".
func doctorFindings(t *testing.T, term terminal, flags ...string) map[string]string {
	t.Helper()
	all := map[string]string{}
	for _, f := range rowsOf[struct{ Check, Status, Detail, Fix string }](t, term, append([]string{"doctor"}, flags...)...) {
		if f.Status != "ok" {
			all[f.Check] += fmt.Sprintf("%s: %s; %s\n", f.Status, f.Detail, f.Fix)
		}
	}
	return all
}

// awaitHealthy waits until the doctor has no complaint, as groups and heartbeats take a moment.
func awaitHealthy(t *testing.T, term terminal, flags ...string) {
	t.Helper()
	stack.Eventually(t, "the doctor is content", func() error { return differ(doctorFindings(t, term, flags...), nil) })
}

func lacksText(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q is not in:\n%s", part, text)
		}
	}
	return nil
}

func expectText(t *testing.T, text string, parts ...string) {
	t.Helper()
	if err := lacksText(text, parts...); err != nil {
		t.Error(err)
	}
}

func awaitText(t *testing.T, output func() string, parts ...string) {
	t.Helper()
	stack.Eventually(t, "the text is printed", func() error { return lacksText(output(), parts...) })
}

func expectExit(t *testing.T, result stack.Result, code int, parts ...string) {
	t.Helper()
	expect(t, "the exit code after "+result.Stderr, result.ExitCode, code)
	expectText(t, result.Stderr, parts...)
}

func awaitMetric(t *testing.T, p *stack.Process, name string, good func(float64) bool) {
	t.Helper()
	stack.Eventually(t, p.Name+" moves "+name, func() error {
		// A series with labels is absent until it is first measured.
		if text, err := (&stack.Client{ServerURL: "http://" + p.HTTPAddr}).Get("/metrics", nil); err != nil || !bytes.Contains(text, []byte(name)) {
			return errors.Join(errors.New("it is absent"), err)
		}
		if value := p.Metric(t, name); !good(value) {
			return fmt.Errorf("it is %v", value)
		}
		return nil
	})
}

func isZero(value float64) bool     { return value == 0 }
func isPositive(value float64) bool { return value > 0 }

// expectAliveButUnready waits until /readyz fails and names the cause, then requires /healthz to pass.
func expectAliveButUnready(t *testing.T, p *stack.Process, cause string) {
	t.Helper()
	awaitText(t, func() string { return fmt.Sprint(p.Ready()) }, "HTTP 503", cause)
	resp, err := http.Get("http://" + p.HTTPAddr + "/healthz")
	must(t, err)
	defer resp.Body.Close()
	expect(t, "/healthz of "+p.Name, resp.StatusCode, http.StatusOK)
}
