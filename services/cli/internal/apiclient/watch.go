package apiclient

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"example.com/muster/services/cli/internal/clierr"
	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/retry"
)

// watchTimeout is several of the server's heartbeats. A stream that is quiet for so long is dead.
const watchTimeout = time.Minute

const resumeTokenKey = "resume_token"

// An update is a pointer to the response of a route that streams changes.
type update[M any] interface {
	*M
	proto.Message
	GetResumeToken() string
}

// Watch follows a stream of changes until the command is interrupted. It calls list once the stream
// is open, so that no change falls between the two, and then handle with each response. After a
// break it resumes, and may repeat the last response.
func Watch[M any, U update[M]](
	cmd *cobra.Command, c *Client, path string, req proto.Message, list func() error, handle func(U) error,
) error {
	query, err := queryOf(req)
	if err != nil {
		return err
	}
	warned := false
	receive := func(message []byte) error {
		resp := U(new(M))
		if err := fromAPI.Unmarshal(message, resp); err != nil {
			return err
		}
		if !query.Has(resumeTokenKey) {
			if err := list(); err != nil {
				return err
			}
		}
		if err := handle(resp); err != nil {
			return err
		}
		query.Set(resumeTokenKey, resp.GetResumeToken())
		warned = false
		return nil
	}
	ctx := cmd.Context()
	for {
		err := c.stream(ctx, path+"?"+query.Encode(), receive)
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // Ctrl-C is how a watch ends.
		case !clierr.IsUnreachable(err) || !query.Has(resumeTokenKey):
			return err
		case !warned:
			fmt.Fprintln(cmd.ErrOrStderr(), "The watch was interrupted. It will go on from where it was.")
			warned = true
		}
		_ = retry.Sleep(ctx, time.Second) // The next round looks at ctx.
	}
}

// stream hands over each message of a streaming route, and returns why the stream ended.
func (c *Client) stream(ctx context.Context, path string, handle func(message []byte) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timeout := time.AfterFunc(watchTimeout, cancel)
	defer timeout.Stop()
	resp, err := c.send(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	lines := json.NewDecoder(resp.Body)
	for {
		var raw json.RawMessage
		var line struct{ Result, Error json.RawMessage }
		timeout.Reset(watchTimeout)
		err := lines.Decode(&raw)
		timeout.Stop()
		if err == nil {
			err = json.Unmarshal(raw, &line)
		}
		switch {
		case resp.StatusCode == http.StatusBadGateway, resp.StatusCode == http.StatusGatewayTimeout:
			return clierr.Unreachable("%w", errorOf(resp, raw))
		case resp.StatusCode != http.StatusOK && line.Error == nil:
			return errorOf(resp, raw)
		case err != nil:
			return clierr.Unreachable("the watch broke: %w", err)
		case line.Error != nil:
			return streamError(line.Error)
		}
		if err := handle(line.Result); err != nil {
			return err
		}
	}
}

var streamExitCodes = map[codes.Code]int{
	codes.InvalidArgument:  command.ExitUsage,
	codes.Unavailable:      command.ExitUnreachable,
	codes.Unauthenticated:  command.ExitRefused,
	codes.PermissionDenied: command.ExitRefused,
}

func streamError(encoded []byte) error {
	var status struct {
		Code    codes.Code
		Message string
	}
	if err := json.Unmarshal(encoded, &status); err != nil {
		return fmt.Errorf("the watch ended with an unreadable error: %w", err)
	}
	return &command.ExitError{
		Code: cmp.Or(streamExitCodes[status.Code], command.ExitFailure),
		Err:  errors.New(command.Printable(status.Message)),
	}
}
