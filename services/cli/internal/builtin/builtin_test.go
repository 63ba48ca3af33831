package builtin_test

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"example.com/muster/services/cli/internal/builtin"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/registry"
)

func TestServicesAreTheRegistrys(t *testing.T) {
	linked := xslices.Map(builtin.Services, func(d service.Definition) registry.Service { return d.Service })
	if diff := cmp.Diff(registry.Services, linked); diff != "" {
		t.Errorf("builtin.Services must have the registry's services, in its order (-registry +builtin):\n%s", diff)
	}
}

func TestOwnersAndNoOthersHaveMigrations(t *testing.T) {
	for _, d := range builtin.Services {
		if (d.Migrations != nil) != d.IsOwner() {
			t.Errorf("%s must have both a schema in the registry and migrations, or neither", d.Name)
		} else if d.IsOwner() {
			if version, err := database.LatestVersion(d.Migrations); err != nil || version < 1 {
				t.Errorf("the migrations of %s end at version %d: %v", d.Name, version, err)
			}
		}
	}
}

func TestEachServiceHasAProgram(t *testing.T) {
	for _, s := range registry.Services {
		source, err := os.ReadFile("../../../cmd/muster-" + s.Name + "/main.go")
		if err != nil {
			t.Errorf("%s has no program: %v", s.Name, err)
			continue
		}
		// A main that was copied from another service's would build, and run the wrong one.
		if call := strings.ReplaceAll(s.Name, "-", "") + ".Service"; !strings.Contains(string(source), call) {
			t.Errorf("the program of %s does not run %s", s.Name, call)
		}
	}
}
