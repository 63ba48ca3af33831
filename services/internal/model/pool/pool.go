package pool

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/fielderr"
	"example.com/muster/services/internal/model/report"
)

// Limits, each far above real use. Every node is matched against every platform.
const (
	MaxPools            = 1000
	maxPlatforms        = 100
	maxTolerations      = 100
	maxBackends         = 1000
	maxDescriptionBytes = 1024
)

// DefaultPlatform names the one platform of a pool that lists none.
const DefaultPlatform = "default"

var legalName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// Check returns a fielderr.Error for the first thing that is wrong with a pool.
func Check(p *musterv1.Pool) error {
	if err := checkPart("", p); err != nil {
		return err
	}
	switch text := p.GetDescription(); {
	case len(text) > maxDescriptionBytes || text != safetext.Clean(text):
		return fielderr.New("description", "must be text of at most %d bytes", maxDescriptionBytes)
	case len(p.GetBackends()) > maxBackends:
		return fielderr.New("backends", "at most %d can be listed", maxBackends)
	case len(p.GetPlatforms()) > maxPlatforms:
		return fielderr.New("platforms", "a pool can have at most %d", maxPlatforms)
	}
	for i, backend := range p.GetBackends() {
		if err := report.CheckName("the name", backend); err != nil {
			return fielderr.Wrap(fmt.Sprintf("backends[%d]", i), err)
		}
	}
	seen := map[string]bool{}
	for i, platform := range p.GetPlatforms() {
		prefix := fmt.Sprintf("platforms[%d].", i)
		if err := checkPart(prefix, platform); err != nil {
			return err
		}
		if seen[platform.GetName()] {
			return fielderr.New(prefix+"name", "%q is already a platform of this pool", platform.GetName())
		}
		seen[platform.GetName()] = true
	}
	for i, whole := range Platforms(p) {
		if _, err := ParseSelector(whole.GetSelector()); err != nil {
			return fielderr.New(fmt.Sprintf("platforms[%d].selector", i), "together with the pool's: %w", err)
		}
	}
	return nil
}

// A part is what pools and platforms have in common.
type part interface {
	GetName() string
	GetSelector() string
	GetTolerations() []*musterv1.Toleration
}

func checkPart(prefix string, p part) error {
	if !legalName.MatchString(p.GetName()) {
		return fielderr.New(prefix+"name", "%.70q must be 1 to 63 letters, digits, '.', '_' and '-', starting with a letter or digit", p.GetName())
	}
	if _, err := ParseSelector(p.GetSelector()); err != nil {
		return fielderr.Wrap(prefix+"selector", err)
	}
	return CheckTolerations(prefix+"tolerations", p.GetTolerations())
}

// CheckTolerations applies the rules of a pod's spec to the list at path.
func CheckTolerations(path string, tolerations []*musterv1.Toleration) error {
	if len(tolerations) > maxTolerations {
		return fielderr.New(path, "at most %d can be listed", maxTolerations)
	}
	for i, t := range tolerations {
		if field, err := checkToleration(t); err != nil {
			return fielderr.Wrap(fmt.Sprintf("%s[%d].%s", path, i, field), err)
		}
	}
	return nil
}

func checkToleration(t *musterv1.Toleration) (field string, err error) {
	exists := t.GetOperator() == "Exists"
	switch {
	case !slices.Contains([]string{"", "Equal", "Exists"}, t.GetOperator()):
		return "operator", fmt.Errorf("%.64q is neither Equal nor Exists", t.GetOperator())
	case !slices.Contains([]string{"", "NoSchedule", "PreferNoSchedule", "NoExecute"}, t.GetEffect()):
		return "effect", fmt.Errorf("%.64q is not NoSchedule, PreferNoSchedule or NoExecute", t.GetEffect())
	case t.GetKey() == "" && !exists:
		return "key", errors.New("is required unless the operator is Exists")
	case t.GetValue() != "" && exists:
		return "value", errors.New("must be left out when the operator is Exists")
	}
	if problems := validation.IsQualifiedName(t.GetKey()); t.GetKey() != "" && len(problems) > 0 {
		return "key", fmt.Errorf("%.100q: %s", t.GetKey(), problems[0])
	}
	if problems := validation.IsValidLabelValue(t.GetValue()); len(problems) > 0 {
		return "value", fmt.Errorf("%.100q: %s", t.GetValue(), problems[0])
	}
	return "", nil
}

// Platforms returns a pool's platforms, each with the pool's selector and tolerations added to its own.
func Platforms(p *musterv1.Pool) []*musterv1.Platform {
	listed := p.GetPlatforms()
	if len(listed) == 0 {
		listed = []*musterv1.Platform{{Name: DefaultPlatform}}
	}
	whole := make([]*musterv1.Platform, len(listed))
	for i, platform := range listed {
		selectors := slices.DeleteFunc([]string{p.GetSelector(), platform.GetSelector()}, func(s string) bool { return strings.TrimSpace(s) == "" })
		whole[i] = &musterv1.Platform{
			Name: platform.GetName(), Selector: strings.Join(selectors, ","),
			Tolerations: slices.Concat(p.GetTolerations(), platform.GetTolerations()),
		}
	}
	return whole
}
