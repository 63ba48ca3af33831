// Package rule says which tokens may be issued. It knows nothing of SQL.
package rule

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/model/report"
)

// CheckToken refuses a request for a token that could not be used.
func CheckToken(req *musterv1.CreateTokenRequest) error {
	role := auth.Role(req.GetRole())
	if !slices.Contains(auth.IssuedRoles, role) {
		return fmt.Errorf("role %.32q is not one of %v", role, auth.IssuedRoles)
	}
	if lifetime := req.GetExpiresIn(); lifetime != nil && lifetime.AsDuration() < time.Second {
		return errors.New("expires_in must be at least a second, or unset for never")
	}
	if role == auth.Agent {
		if err := checkBackend(req.GetBackend()); err != nil {
			return err
		}
	} else if req.GetBackend() != "" {
		return errors.New("only an agent token is bound to a backend")
	}
	return report.CheckName("name", TokenName(req))
}

// TokenName is the name that was asked for. An agent's token is named after its backend by default.
func TokenName(req *musterv1.CreateTokenRequest) string {
	return cmp.Or(req.GetName(), req.GetBackend())
}

func checkBackend(backend string) error {
	isUnprintable := func(r rune) bool { return r < ' ' || r > '~' }
	if strings.ContainsFunc(backend, isUnprintable) || backend != strings.TrimSpace(backend) {
		return fmt.Errorf("backend %.253q must be printable ASCII with no space at either end, as agents send it in a header", backend)
	}
	return report.CheckName("an agent token's backend", backend)
}
