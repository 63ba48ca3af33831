package stack

import (
	"os/exec"
	"testing"
)

// A Container is one of Muster's programs as a deployment runs it: with these variables and no others.
type Container struct {
	Name, Program string
	Args          []string
	Env           map[string]string
}

// Command is the program with args in place of the container's own.
func (c Container) Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Binary(t, c.Program), args...)
	cmd.Env = []string{}
	for name, value := range c.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}

// Launch starts a process that lasts until the test ends. httpAddr is where it will serve its probes.
func (c Container) Launch(t testing.TB, httpAddr string) *Process {
	t.Helper()
	p := newProcess(t, c.Name, addresses{http: httpAddr}, c.Program, c.Args)
	p.command = func() *exec.Cmd { return c.Command(t, c.Args...) }
	p.Launch(t)
	return p
}

// Flags lists the flags that the program's help gives for a subcommand, inherited ones included.
func Flags(t testing.TB, program string, subcommand ...string) (names []string) {
	t.Helper()
	help, err := command(Binary(t, program), append(subcommand, "--help")...).Output()
	if err != nil {
		t.Fatalf("%s %v --help: %v", program, subcommand, err)
	}
	for _, match := range flagInHelp.FindAllSubmatch(help, -1) {
		names = append(names, string(match[1]))
	}
	return names
}
