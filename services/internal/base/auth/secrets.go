package auth

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/muster/services/internal/base/reload"
	"example.com/muster/services/internal/base/settings"
)

// minSecretLength keeps out secrets that could be guessed.
const minSecretLength = 16

// Secrets are the tokens in a file, one to a line, which is reloaded.
type Secrets struct{ file *reload.Value[[]string] }

// LoadSecrets reads the file that a flag names. Unless it may be empty, it must hold a token.
func LoadSecrets(log *slog.Logger, flag, path string, mayBeEmpty bool) (*Secrets, error) {
	file, err := reload.Load(log, settings.Name(flag), func(contents [][]byte) ([]string, error) {
		secrets, err := parseSecrets(string(contents[0]))
		if err == nil && len(secrets) == 0 && !mayBeEmpty {
			err = errors.New("the file holds no token")
		}
		return secrets, err
	}, path)
	if err != nil {
		return nil, err
	}
	return &Secrets{file}, nil
}

func parseSecrets(text string) (secrets []string, err error) {
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		if err := CheckSecret(line); err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		secrets = append(secrets, line)
	}
	return secrets, nil
}

// CheckSecret refuses what cannot be a token, without repeating it.
func CheckSecret(secret string) error {
	switch {
	case strings.ContainsFunc(secret, func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("a token is one word of printable ASCII")
	case len(secret) < minSecretLength:
		return fmt.Errorf("a token has at least %d characters; `openssl rand -hex 32` makes one", minSecretLength)
	}
	return nil
}

// First is the token to send.
func (s *Secrets) First() string { return s.file.Get()[0] }

func (s *Secrets) contain(secret string) bool {
	// Hashes are all of one length, so the comparison's time says nothing of a secret's.
	presented := Hash(secret)
	return slices.ContainsFunc(s.file.Get(), func(known string) bool { return subtle.ConstantTimeCompare(Hash(known), presented) == 1 })
}

// As recognises the holders of the secrets. name is given a few digits that tell them apart.
func (s *Secrets) As(role Role, name func(fingerprint string) string) Authenticator {
	return func(_ context.Context, secret string) (Caller, error) {
		if !s.contain(secret) {
			return Caller{}, ErrUnknown
		}
		return Caller{Name: name(fmt.Sprintf("%x", Hash(secret)[:4])), Role: role, Recheck: func() error {
			if !s.contain(secret) {
				return status.Error(codes.Unauthenticated, "the token has been withdrawn")
			}
			return nil
		}}, nil
	}
}

// GetRequestMetadata implements credentials.PerRPCCredentials.
func (s *Secrets) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{AuthorizationKey: "Bearer " + s.First()}, nil
}

// RequireTransportSecurity is false, as a mesh or a proxy may be what provides TLS.
func (*Secrets) RequireTransportSecurity() bool { return false }

// Hash is what is stored of a token. Tokens are random, so a slow hash would add nothing.
func Hash(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}
