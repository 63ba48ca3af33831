package apiclient

import (
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// TrialTokenPath is where a trial on a port leaves its token for the CLI. It is empty for a user with no home.
func TrialTokenPath(port string) string {
	cache, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(cache, "muster", "trials", port+".token")
}

// findTrialToken returns the token of this user's trial at a URL, if there is one.
func findTrialToken(server *url.URL) string {
	if host := server.Hostname(); host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return ""
	}
	token, _ := os.ReadFile(TrialTokenPath(server.Port())) // Most servers are not trials.
	return strings.TrimSpace(string(token))
}
