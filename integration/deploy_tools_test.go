package integration

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"example.com/muster/integration/internal/servers"
	"example.com/muster/integration/internal/stack"
)

// deployTool runs a program that provide-tool.sh knows, in the repository's root.
func deployTool(t *testing.T, program string, args ...string) ([]byte, error) {
	t.Helper()
	cmd := exec.Command(filepath.Join(servers.Provide(t, "provide-tool.sh", program), program), args...)
	cmd.Dir = stack.RepositoryRoot(t)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "COMPOSE_DISABLE_ENV_FILE=1"}
	return outputOrStderr(cmd)
}

func outputOrStderr(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%v: %w\n%s%s", cmd, err, output, &stderr)
	}
	return output, nil
}

func repositoryFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(stack.RepositoryRoot(t), path))
	must(t, err)
	return content
}

// expectKnownSettings catches what no run would: a program ignores a variable that is not its own.
func expectKnownSettings(t *testing.T, c stack.Container) {
	t.Helper()
	flags := stack.Flags(t, c.Program, c.Args...)
	for variable := range c.Env {
		name, ours := strings.CutPrefix(variable, "MUSTER_")
		if ours && !slices.Contains(flags, strings.ToLower(strings.ReplaceAll(name, "_", "-"))) {
			t.Errorf("%s is given %s, which %s %v does not read", c.Name, variable, c.Program, c.Args)
		}
	}
	if len(c.Args) > 0 {
		return
	}
	// On loopback, as tests run them, services would work without these.
	for _, flag := range flags {
		variable := "MUSTER_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
		if value := c.Env[variable]; strings.HasSuffix(flag, "-addr") && !containerAddr.MatchString(value) {
			t.Errorf("%s has %s=%q, which does not reach beyond its container", c.Name, variable, value)
		}
	}
	if slices.Contains(flags, "grpc-addr") &&
		(c.Env["MUSTER_ALLOW_UNAUTHENTICATED"] == "true") == (c.Env["MUSTER_SERVICE_TOKEN_FILE"] != "") {
		t.Errorf("%s needs either a service token or leave to do without", c.Name)
	}
}

var (
	containerAddr = regexp.MustCompile(`^([a-z][a-z.-]*)?:\d+$`)
	addrInText    = regexp.MustCompile(`[a-z0-9.-]*:\d+`)
)

// A containerNetwork maps each HOST:PORT that containers listen on to an address on loopback.
type containerNetwork map[string]string

// listen gives an address to each port that the container serves, as host.
func (n containerNetwork) listen(t *testing.T, host string, c stack.Container) {
	for _, value := range c.Env {
		if strings.HasPrefix(value, ":") {
			n[host+value] = servers.FreeAddr(t)
		}
	}
}

// onLoopback changes nothing but addresses, and fails on one that nothing listens on.
func (n containerNetwork) onLoopback(t *testing.T, host string, c stack.Container) stack.Container {
	t.Helper()
	env := map[string]string{}
	for name, value := range c.Env {
		env[name] = addrInText.ReplaceAllStringFunc(value, func(addr string) string {
			if addr[0] == ':' {
				addr = host + addr
			}
			if n[addr] == "" {
				t.Fatalf("%s has %s=%s, but nothing listens on %s", c.Name, name, value, addr)
			}
			return n[addr]
		})
	}
	c.Env = env
	return c
}

func yamlFile(t *testing.T, content any) (path string) {
	t.Helper()
	text, err := yaml.Marshal(content)
	must(t, err)
	path = filepath.Join(t.TempDir(), "file.yaml")
	must(t, os.WriteFile(path, text, 0o600))
	return path
}
