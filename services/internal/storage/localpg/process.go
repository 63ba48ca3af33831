package localpg

import (
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"time"
)

const stopTimeout = 30 * time.Second

// watchdogScript ends its process group when its input closes, which the kernel
// sees to however this process dies. Unlike Pdeathsig it works on macOS, reaches
// initdb's children, and does not depend on the life of one thread. TERM ends a
// program that was started with INT ignored; INT makes a server drop its clients.
const watchdogScript = `trap '' TERM; read -r _; kill -s TERM 0; kill -s INT 0`

// process is a child that cannot outlive this process. It is outside the
// terminal's process group, so that Ctrl-C leaves the order of shutdown to us.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	err    error // set before exited is closed
}

func startProcess(cmd *exec.Cmd) (*process, error) {
	watchdog := exec.Command("/bin/sh", "-c", watchdogScript)
	watchdog.Dir = "/"
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := watchdog.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := watchdog.Start(); err != nil {
		return nil, fmt.Errorf("start a watchdog: %w", err)
	}
	dismiss := func() {
		_ = lifeline.Close()
		_ = watchdog.Wait() // it ends by its own signal
	}

	p := &process{cmd: cmd, exited: make(chan struct{})}
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pgid = true, watchdog.Process.Pid
	if err := cmd.Start(); err != nil {
		dismiss()
		return nil, err
	}
	go func() {
		defer close(p.exited)
		p.err = cmd.Wait()
		dismiss()
	}()
	return p, nil
}

// stop asks for PostgreSQL's fast shutdown, and kills the process if that hangs.
func (p *process) stop() error {
	// Signals fail only when the process has already ended.
	_ = p.cmd.Process.Signal(syscall.SIGINT)
	select {
	case <-p.exited:
		return p.err
	case <-time.After(stopTimeout):
		_ = p.cmd.Process.Kill()
		<-p.exited
		return errors.New("killed, as it did not shut down within " + stopTimeout.String())
	}
}
