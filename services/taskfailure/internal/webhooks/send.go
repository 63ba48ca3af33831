package webhooks

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/version"
	"example.com/muster/services/taskfailure/internal/webhooks/rule"
)

// sendTimeout bounds one attempt.
const sendTimeout = 10 * time.Second

const secretPrefix = "whsec_"

// An Endpoint is where messages go. All but its format must never be shown or logged.
type Endpoint struct {
	URL, Secret, Format, RoutingKey string
}

// newSecret returns a signing key, in the form that the scheme's libraries take.
func newSecret() string {
	key := make([]byte, 32)
	rand.Read(key)
	return secretPrefix + base64.StdEncoding.EncodeToString(key)
}

// sign signs a message as Standard Webhooks lays down.
func sign(secret, id, timestamp string, body []byte) (string, error) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, secretPrefix))
	if err != nil {
		return "", errors.New("the stored secret is damaged; create the webhook again")
	}
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(id + "." + timestamp + "."))
	mac.Write(body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil)), nil
}

var dialer = &net.Dialer{Control: func(_, address string, _ syscall.RawConn) error { return checkDial(address) }}

// client uses no proxy, since a proxy would do the dialling that is to be checked here.
var client = &http.Client{
	Timeout:       sendTimeout,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	Transport: &http.Transport{
		DialContext:            dialer.DialContext,
		DisableKeepAlives:      true,
		MaxResponseHeaderBytes: 64 << 10,
	},
}

// send makes one attempt. The id is the same for every attempt at a message. Its errors are safe to show.
func (e Endpoint) send(ctx context.Context, id string, payload *musterv1.WebhookPayload) error {
	body, err := e.render(payload)
	if err != nil {
		return err
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	signature, err := sign(e.Secret, id, timestamp, body)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.URL, bytes.NewReader(body))
	if err != nil {
		return redact(err)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "muster/"+version.Version)
	req.Header.Set("Webhook-Id", id)
	req.Header.Set("Webhook-Timestamp", timestamp)
	req.Header.Set("Webhook-Signature", signature)
	resp, err := client.Do(req)
	if err != nil {
		return redact(err)
	}
	// The answer's body is never read: it could be endless, or quote the URL.
	defer resp.Body.Close()
	code := resp.StatusCode
	switch {
	case code/100 == 2:
		return nil
	case code/100 == 3:
		return fmt.Errorf("the receiver answered %d, and redirects are not followed", code)
	case code == http.StatusGone:
		return rule.ErrGone
	default:
		return fmt.Errorf("the receiver answered %d %s", code, http.StatusText(code))
	}
}

// redact keeps only what cannot hold the URL's path. Go's errors quote the URL, and a broken
// answer, which may echo the request.
func redact(err error) error {
	if outer, ok := errors.AsType[*url.Error](err); ok && outer.Timeout() {
		return fmt.Errorf("no answer within %s", sendTimeout)
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return certificate
	}
	return errors.New("the connection ended without a valid HTTP answer")
}
