package stack

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

const nobody = 65534

// TrialConfig describes a run of `muster dev`.
type TrialConfig struct {
	Flags   []string
	Release Release
	// Unprivileged runs it as the user nobody, which only root can do.
	Unprivileged bool
}

// A Trial is `muster dev`, with its own ports and data.
type Trial struct {
	*Client
	*Process
	DataDir string
}

// NewTrial prepares a trial that lasts until the test ends. Start or Launch runs it.
func NewTrial(t testing.TB, config TrialConfig) *Trial {
	t.Helper()
	// Not t.TempDir, which other users cannot enter.
	home, err := os.MkdirTemp("", "muster-trial-")
	must(t, err)
	t.Cleanup(func() {
		// After a kill, PostgreSQL may still be writing its last files.
		Eventually(t, "the trial's data is removed", func() error { return os.RemoveAll(home) })
	})
	own, program := newAddresses(t), config.Release.binary(t, "muster")
	trial := &Trial{Client: NewClient(t, own.grpc, "http://"+own.http), DataDir: filepath.Join(home, "data")}
	wiring := map[string]string{"grpc-addr": own.grpc, "http-addr": own.http, "data-dir": trial.DataDir}
	args := append(append([]string{"dev"}, wire(t, wiring, program, "dev")...), config.Flags...)
	trial.Process = newProcess(t, "muster dev", own, program, args)
	if config.Unprivileged {
		// The repository may be in a folder that only root can enter.
		reachable := filepath.Join(home, "muster")
		must(t, copyProgram(program, reachable))
		must(t, os.Chown(home, nobody, nobody))
		trial.command = func() *exec.Cmd {
			cmd := command(reachable, args...)
			cmd.Dir, cmd.Env = home, append(cmd.Env, "HOME="+home)
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
			return cmd
		}
	}
	return trial
}

// StartTrial is NewTrial, running and ready.
func StartTrial(t testing.TB, config TrialConfig) *Trial {
	t.Helper()
	trial := NewTrial(t, config)
	trial.Start(t)
	return trial
}

func copyProgram(from, to string) error {
	// A child forked meanwhile would hold the copy open for writing, and it could not be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	defer target.Close()
	_, err = io.Copy(target, source)
	return err
}
