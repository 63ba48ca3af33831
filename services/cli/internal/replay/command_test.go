package replay

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/muster/services/internal/client/sender/sendertest"
)

// execute runs the command, and returns its output with all spacing made single.
func execute(t *testing.T, gateway *sendertest.Gateway, stdin string, args ...string) (string, error) {
	t.Helper()
	cmd := Command(func(context.Context) (*grpc.ClientConn, error) { return gateway.Dial(t), nil })
	var output strings.Builder
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&output)
	cmd.SetErr(&output)
	cmd.SetArgs(args)
	cmd.SilenceUsage = true
	err := cmd.ExecuteContext(t.Context())
	return strings.Join(strings.Fields(output.String()), " ") + " ", err
}

func expect(t *testing.T, output string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(output, part) {
			t.Errorf("%q is missing from: %s", part, output)
		}
	}
}

func TestAllFormatsGoTogether(t *testing.T) {
	gateway := &sendertest.Gateway{}
	output, err := execute(t, gateway, sample(t, "messages.jsonl"), "--backend", "lab",
		"testdata/pods.csv", "testdata/faults.json", "-", "testdata/nodes.csv")
	if err != nil {
		t.Fatal(err)
	}
	expect(t, output, "sent 52 accepted 52 rejected 0 nodes 7 GPUs 22 attempts 9 "+
		"faults 3 node removals 3 nodes touched 3 most away at once 2 ",
		"No node had room for 1 pod,")
	if n := len(gateway.Acked("lab")); n != 52 {
		t.Errorf("the gateway has %d messages", n)
	}
}

func TestABadLineStopsEverythingUnlessSkipped(t *testing.T) {
	lines := sample(t, "messages.jsonl") + "\n{\"update_nod\": {}}\n"
	gateway := &sendertest.Gateway{}
	output, err := execute(t, gateway, lines, "testdata/nodes.csv", "-")
	expect(t, output, `stdin:9: not a ListenerMessage: unknown field "update_nod"`, "nothing was sent")
	if n := len(gateway.Acked("replay")); err == nil || n != 0 {
		t.Errorf("got %v, and %d messages were sent", err, n)
	}
	output, err = execute(t, gateway, lines, "testdata/nodes.csv", "-", "--skip-bad-lines")
	expect(t, output, "stdin:9:", "accepted 10 ", "bad lines skipped 1 ")
	if err == nil {
		t.Error("a skipped line must fail the command")
	}
}

func TestRejectionsNameTheirLines(t *testing.T) {
	broken := false
	gateway := &sendertest.Gateway{OnMessage: func(_ context.Context, msg *message) (string, error) {
		if msg.GetUuid() == "3" && !broken {
			broken = true
			return "", status.Error(codes.Unavailable, "draining")
		}
		if msg.GetUpdatePod() != nil {
			return "unknown status", nil
		}
		return "", nil
	}}
	output, err := execute(t, gateway, "", "testdata/messages.jsonl")
	expect(t, output, "sent 7 accepted 6 rejected 1 ", "attempts 0 ", "messages.jsonl:6: unknown status")
	if err == nil {
		t.Error("a rejection must fail the command")
	}
}

func TestADryRunForeseesRejections(t *testing.T) {
	output, err := execute(t, nil, `{"update_pod": {"task_uuid": "t", "status": "DANCING"}}`, "--dry-run", "-")
	expect(t, output, "messages 1 rejected 1 ", "stdin:1: ", "DANCING")
	if err == nil {
		t.Error("a rejection must fail the command")
	}
}

func TestPublicTraces(t *testing.T) {
	dir := os.Getenv("MUSTER_TEST_TRACES")
	if dir == "" {
		t.Skip("the public traces are not part of the repository; set MUSTER_TEST_TRACES to their folder")
	}
	const nodes, pods = "openb/openb_node_list_gpu_node.csv", "openb/openb_pod_list_default.csv"
	for name, tc := range map[string]struct {
		files []string
		want  string
	}{
		"nodes":  {[]string{nodes}, "nodes 1,213 GPUs 6,212 attempts 0 "},
		"pods":   {[]string{pods}, "attempts 8,152 The pods' attempts have no node"},
		"placed": {[]string{pods, nodes}, "nodes 1,213 GPUs 6,212 attempts 8,152 "},
		"faults": {[]string{"infinitehbd/fault_trace.json"}, "faults 584 node removals 582 nodes touched 231 most away at once 35 "},
	} {
		t.Run(name, func(t *testing.T) {
			args := []string{"--dry-run"}
			for _, file := range tc.files {
				path := filepath.Join(dir, file)
				if _, err := os.Stat(path); err != nil {
					t.Skipf("MUSTER_TEST_TRACES lacks this trace: %v", err)
				}
				args = append(args, path)
			}
			output, err := execute(t, nil, "", args...)
			if err != nil || strings.Contains(output, "No node had room") {
				t.Fatal(err, output)
			}
			expect(t, output, tc.want)
		})
	}
}
