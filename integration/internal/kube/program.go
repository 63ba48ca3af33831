package kube

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"example.com/muster/integration/internal/stack"
)

const logTailBytes = 2000

// untilInputEnds runs its arguments, and kills them when its input closes, as it does if the tests die.
const untilInputEnds = `exec 3<&0; "$@" & server=$!; { read -r _ <&3; kill -9 $server; } & wait $server`

type program struct {
	args    []string
	logPath string
	input   io.Closer
	exited  chan struct{}
}

func newProgram(t testing.TB, name string, args ...string) *program {
	t.Helper()
	p := &program{
		args:    append([]string{filepath.Join(stack.Provide(t, "provide-tool.sh", name), name)}, args...),
		logPath: filepath.Join(t.TempDir(), "log"),
	}
	t.Cleanup(p.kill)
	return p
}

func (p *program) start(t testing.TB) {
	t.Helper()
	log, err := os.Create(p.logPath)
	must(t, err)
	defer log.Close()
	cmd := exec.Command("/bin/sh", append([]string{"-c", untilInputEnds, "sh"}, p.args...)...)
	cmd.Stdout, cmd.Stderr = log, log
	input, err := cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())
	exited := make(chan struct{})
	p.input, p.exited = input, exited
	go func() {
		_ = cmd.Wait() // It only ever ends by being killed.
		close(exited)
	}()
}

func (p *program) kill() {
	if p.input != nil {
		_ = p.input.Close() // It may be closed already.
		<-p.exited
	}
}

func (p *program) requireRunning(t testing.TB) {
	t.Helper()
	select {
	case <-p.exited:
		log, _ := os.ReadFile(p.logPath) // Without a log, the failure still stands.
		t.Fatalf("%s has exited; its log ends with:\n%s", p.args[0], log[max(0, len(log)-logTailBytes):])
	default:
	}
}
