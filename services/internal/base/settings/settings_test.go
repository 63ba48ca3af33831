package settings

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func TestTheCommandLineBeatsTheEnvironment(t *testing.T) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	var given, inherited, untouched time.Duration
	Duration(flags, &given, "given", time.Second, "")
	Duration(flags, &inherited, "keep-for", time.Second, "")
	Duration(flags, &untouched, "untouched", time.Second, "")
	t.Setenv("MUSTER_GIVEN", "1h")
	t.Setenv("MUSTER_KEEP_FOR", "30d")
	if err := flags.Parse([]string{"--given=2m"}); err != nil {
		t.Fatal(err)
	}
	if err := FromEnv(flags); err != nil || given != 2*time.Minute || inherited != 30*Day || untouched != time.Second {
		t.Errorf("got %v, %v, %v, %v", given, inherited, untouched, err)
	}
}

func TestABadVariableIsNamed(t *testing.T) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	Duration(flags, new(time.Duration), "period", time.Second, "")
	Int(flags, new(int), "count", 1, 1, 10, "")
	Choice(flags, new(string), "form", []string{"json", "text"}, "")
	bad := map[string]string{"MUSTER_PERIOD": "0s", "MUSTER_COUNT": "11", "MUSTER_FORM": "xml"}
	for name, value := range bad {
		t.Setenv(name, value)
	}
	err := FromEnv(flags)
	for name, value := range bad {
		if err == nil || !strings.Contains(err.Error(), name+`: "`+value) {
			t.Errorf("%v does not name %s", err, name)
		}
	}
}
