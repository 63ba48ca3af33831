package cli

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"example.com/muster/services/cli/internal/trial"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/client/connect"
)

const requestTimeout = 2 * time.Minute

// A client calls the API's HTTP routes.
type client struct {
	connect.Options
	server string
	http   *http.Client
}

func (c *client) bind(flags *pflag.FlagSet) {
	flags.StringVar(&c.server, "server", "http://127.0.0.1:8080", "URL of the API")
	c.Bind(flags)
}

// get sends a request's fields as query parameters.
func (c *client) get(ctx context.Context, path string, req, resp proto.Message) error {
	query, err := queryOf(req)
	if err != nil {
		return err
	}
	return c.call(ctx, http.MethodGet, path+"?"+query.Encode(), nil, resp)
}

// post sends a request as the body.
func (c *client) post(ctx context.Context, path string, req, resp proto.Message) error {
	body, err := protojson.Marshal(req)
	if err != nil {
		return err
	}
	return c.call(ctx, http.MethodPost, path, body, resp)
}

// send returns any response, whose body the caller closes.
func (c *client) send(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	base, err := connect.ParseURL("server", c.server)
	if err != nil {
		return nil, err
	}
	if c.http == nil {
		if c.Token == "" && c.TokenFile == "" {
			c.Token = trial.FindToken(base)
		}
		if c.http, err = c.HTTPClient(); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(base.String(), "/")+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := c.http.Do(req)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return nil, &command.ExitError{Code: command.ExitUnreachable, Err: fmt.Errorf("%w\nName a private authority with %s", err, settings.Name("ca-file"))}
	} else if err != nil {
		return nil, &command.ExitError{Code: command.ExitUnreachable, Err: fmt.Errorf(
			"cannot reach the API: %w\nStart a trial with 'muster dev', or name a server with %s", err, settings.Name("server"))}
	}
	return resp, nil
}

func (c *client) call(ctx context.Context, method, path string, body []byte, into proto.Message) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := c.send(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil {
		return fmt.Errorf("read the API's answer: %w", err)
	}
	if resp.StatusCode != http.StatusOK {
		return errorOf(resp, answer)
	}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(answer, into); err != nil {
		return fmt.Errorf("%s does not answer like Muster's API: %w", resp.Request.URL.Host, err)
	}
	return nil
}

var exitCodes = map[int]int{
	http.StatusBadRequest:         command.ExitUsage,
	http.StatusNotFound:           command.ExitNotFound,
	http.StatusUnauthorized:       command.ExitRefused,
	http.StatusForbidden:          command.ExitRefused,
	http.StatusServiceUnavailable: command.ExitUnreachable,
}

func errorOf(resp *http.Response, answer []byte) error {
	var status struct{ Message string }
	if json.Unmarshal(answer, &status) != nil || status.Message == "" {
		return fmt.Errorf("%s answered %s; is it Muster's API, and is %s its scheme?", resp.Request.URL.Host, resp.Status, resp.Request.URL.Scheme)
	}
	return &command.ExitError{
		Code: max(command.ExitFailure, exitCodes[resp.StatusCode]),
		Err:  errors.New(command.Printable(status.Message)),
	}
}

func queryOf(req proto.Message) (url.Values, error) {
	encoded, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(req)
	if err != nil {
		return nil, err
	}
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	if err := decoder.Decode(&fields); err != nil {
		return nil, err
	}
	query := url.Values{}
	for name, value := range fields {
		values, repeated := value.([]any)
		if !repeated {
			values = []any{value}
		}
		for _, v := range values {
			query.Add(name, fmt.Sprint(v))
		}
	}
	return query, nil
}

// allPages follows next_page_token, which fetch is given and returns, to the end of a list.
func allPages[T any](fetch func(token string) ([]T, string, error)) ([]T, error) {
	var all []T
	for token := ""; ; {
		items, next, err := fetch(token)
		if all = append(all, items...); err != nil || next == "" {
			return all, err
		}
		token = next
	}
}
