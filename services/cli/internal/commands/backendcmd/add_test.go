package backendcmd

import (
	"os/exec"
	"strings"
	"testing"
)

func TestTheInstallScriptKeepsANameAsText(t *testing.T) {
	for name, flag := range map[string]string{
		"prod-1":               "--set",
		"123":                  "--set-literal",
		"True":                 "--set-literal",
		"a,b={c}":              "--set-literal",
		`it's $(echo "x") \ *`: "--set-literal",
	} {
		const standIns = "kubectl() { cat; echo; }; helm() { printf '%s\\n' \"$4\" \"$5\"; }\n"
		out, err := exec.Command("sh", "-c", standIns+installScript(name, "https://[::1]:443", "secret")).Output()
		if want := strings.Join([]string{"secret", flag, "backend=" + name, ""}, "\n"); err != nil || string(out) != want {
			t.Errorf("the script gave %q, %v; want %q", out, err, want)
		}
	}
}
