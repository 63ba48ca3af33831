package servers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	startTimeout = 3 * time.Minute
	stopTimeout  = time.Minute
	logTailBytes = 4000
)

// daemon is a server process that can be started again, and cannot outlive the tests.
type daemon struct {
	command func() *exec.Cmd
	logPath string
	// crash ends the server at once, together with its children.
	crash syscall.Signal

	process *os.Process
	exited  chan struct{}
}

func (d *daemon) running() bool {
	select {
	case <-d.exited:
		return false
	default:
		return d.process != nil
	}
}

// start does nothing if the server is running.
func (d *daemon) start() error {
	if d.running() {
		return nil
	}
	log, err := os.OpenFile(d.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	group, release, err := guardedGroup(d.crash)
	if err != nil {
		return err
	}
	cmd := d.command()
	cmd.Stdout, cmd.Stderr = log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pgid = true, group
	if err := cmd.Start(); err != nil {
		release()
		return err
	}
	exited := make(chan struct{})
	d.process, d.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // servers here are killed on purpose
		release()
		close(exited)
	}()
	return nil
}

// guardedGroup makes a process group that gets signal on release, or when this process dies.
func guardedGroup(signal syscall.Signal) (group int, release func(), err error) {
	guard := exec.Command("/bin/sh", "-c", fmt.Sprintf("trap '' QUIT; read -r _; kill -%d 0", signal))
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var input io.Closer
	input, err = guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		return 0, nil, err
	}
	return guard.Process.Pid, func() { _, _ = input.Close(), guard.Wait() }, nil
}

// end signals the server, if it is running, and waits for it to exit.
func (d *daemon) end(signal syscall.Signal) error {
	if !d.running() {
		return nil
	}
	_ = d.process.Signal(signal) // fails only if it has just exited
	select {
	case <-d.exited:
		return nil
	case <-time.After(stopTimeout):
		_ = d.process.Kill()
		<-d.exited
		return d.withLog(fmt.Errorf("the server ignored %q for %v", signal, stopTimeout))
	}
}

func (d *daemon) await(ready func(context.Context) error) error {
	if err := poll(d.exited, ready); err != nil {
		return d.withLog(err)
	}
	return nil
}

func (d *daemon) withLog(err error) error {
	log, _ := os.ReadFile(d.logPath) // without a log, err still stands
	// A broker says why it stops long before the end.
	complaints := append([][]byte{nil}, regexp.MustCompile(`(?m)^.* (ERROR|FATAL) .*\n.*`).FindAll(log, -1)...)
	return fmt.Errorf("%w; its last complaint was %q, and its log ends with:\n%s", err, complaints[len(complaints)-1], log[max(0, len(log)-logTailBytes):])
}

// poll waits until ready succeeds. exited may be nil.
func poll(exited <-chan struct{}, ready func(context.Context) error) error {
	deadline := time.After(startTimeout)
	for {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		err := ready(ctx)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-exited:
			return errors.New("the server exited while starting")
		case <-deadline:
			return fmt.Errorf("the server is not ready after %v: %w", startTimeout, err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

var issuedPorts sync.Map

// freePort picks below the range of outgoing connections, one of which might
// otherwise take the port while its server is down.
func freePort() (int, error) {
	var err error
	for range 100 {
		port := 15000 + rand.IntN(17000)
		if _, issued := issuedPorts.LoadOrStore(port, true); issued {
			continue
		}
		var listener net.Listener
		listener, err = net.Listen("tcp", loopback(port))
		if err == nil {
			return port, listener.Close()
		}
	}
	return 0, errors.Join(errors.New("found no free port"), err)
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// provide runs one of infra/scripts and returns the folder that it prints.
func provide(script string, args ...string) (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		path := filepath.Join(dir, "infra", "scripts", script)
		if _, err := os.Stat(path); err == nil {
			return run(exec.Command(path, args...))
		}
	}
	return "", fmt.Errorf("found no infra/scripts/%s above the working directory", script)
}

func run(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}
