package auth

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const first, second = "the-first-long-secret", "the-second-long-secret"

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTokenFilesAsPeopleSaveThem(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(first + "\r\n" + second + "\r\n")
	for _, text := range []string{
		first + "\n" + second, "\ufeff" + first + "\r\n" + second + "\r\n", first + "\r" + second,
		"# new\n\n  " + first + "\t\n\n" + second + "\u00a0\n\n", utf16,
	} {
		secrets, err := LoadSecrets(slog.Default(), "token-file", write(t, filepath.Join(t.TempDir(), "f"), text), false)
		if err != nil || !slices.Equal(secrets.file.Get(), []string{first, second}) {
			t.Errorf("%q was misread: %v", text, err)
		}
	}
}

func TestErrorsDoNotQuoteASecret(t *testing.T) {
	// The first is a token given where its file's name belongs.
	for _, path := range []string{filepath.Join(t.TempDir(), first), write(t, filepath.Join(t.TempDir(), "f"), "Bearer "+first)} {
		if _, err := LoadSecrets(slog.Default(), "token-file", path, false); err == nil || strings.Contains(err.Error(), first) || !strings.Contains(err.Error(), "--token-file") {
			t.Errorf("got %v", err)
		}
	}
}

func TestABadFileLeavesTheLastGoodOneInForce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := write(t, filepath.Join(t.TempDir(), "f"), first)
		secrets, err := LoadSecrets(slog.New(slog.DiscardHandler), "token-file", path, false)
		if err != nil {
			t.Fatal(err)
		}
		for _, step := range [][2]string{{"", first}, {"half", first}, {second, second}} {
			write(t, path, step[0])
			time.Sleep(time.Second)
			if got := secrets.First(); got != step[1] {
				t.Errorf("after the file became %q, the token is %q", step[0], got)
			}
		}
	})
}

func TestAJWTNeedsACurrentKeyAndTimeLeft(t *testing.T) {
	keys, err := LoadSecrets(slog.Default(), "service-token-file", write(t, filepath.Join(t.TempDir(), "f"), first+"\n"+second), false)
	if err != nil {
		t.Fatal(err)
	}
	agents := &Agents{Tokens: NewTokens(nil), Keys: keys}
	agents.Tokens.latest.Store(&tokenList{err: errCannotCheck})
	for _, c := range []struct {
		key  string
		left time.Duration
		good bool
	}{{first, time.Hour, true}, {second, time.Hour, true}, {"withdrawn", time.Hour, false}, {"", time.Hour, false}, {first, -time.Hour, false}} {
		signed, _ := sign(jwtKey(c.key), Caller{Backend: "prod", TokenID: "id"}, time.Now().Add(c.left))
		if caller, err := agents.Authenticate(t.Context(), signed); (err == nil && caller.MaySpeakFor("prod") == nil) != c.good {
			t.Errorf("%+v gave %+v, %v", c, caller, err)
		}
	}
}
