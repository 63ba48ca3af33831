package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"example.com/muster/services/internal/base/command"
	"example.com/muster/services/internal/base/retry"
)

// watchSilence is several of the server's beats. A stream that is quiet for so long is dead.
const watchSilence = time.Minute

type watchResponse[T any] interface {
	*T
	proto.Message
	GetResumeToken() string
}

// followChanges calls begin once the watch is open, so that what begin lists misses nothing, and
// then handle with each response. After a break it resumes, and may repeat the last response.
func followChanges[T any, R watchResponse[T]](cmd *cobra.Command, api *client, path string, req proto.Message, begin func() error, handle func(R) error) error {
	query, err := queryOf(req)
	if err != nil {
		return err
	}
	const tokenKey = "resume_token"
	for ctx, warned := cmd.Context(), false; ; {
		err := api.stream(ctx, path+"?"+query.Encode(), func(message []byte) error {
			resp := R(new(T))
			err := protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(message, resp)
			if err == nil && !query.Has(tokenKey) {
				err = begin()
			}
			if err == nil {
				err = handle(resp)
			}
			if err == nil {
				query.Set(tokenKey, resp.GetResumeToken())
				warned = false
			}
			return err
		})
		exit, ok := errors.AsType[*command.ExitError](err)
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // Ctrl-C is how a watch ends.
		case !ok || exit.Code != command.ExitUnreachable || !query.Has(tokenKey):
			return err
		case !warned:
			fmt.Fprintln(cmd.ErrOrStderr(), "The watch was interrupted. It will go on from where it was.")
			warned = true
		}
		_ = retry.Sleep(ctx, time.Second) // The next round looks at ctx.
	}
}

// stream hands over each message of a streaming route, and returns why the stream ended.
func (c *client) stream(ctx context.Context, path string, handle func(message []byte) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(watchSilence, cancel)
	defer silence.Stop()
	resp, err := c.send(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	for lines := json.NewDecoder(resp.Body); ; {
		var raw json.RawMessage
		var line struct {
			Result, Error json.RawMessage
		}
		silence.Reset(watchSilence)
		if err = lines.Decode(&raw); err == nil {
			err = json.Unmarshal(raw, &line)
		}
		silence.Stop()
		switch {
		case resp.StatusCode == http.StatusBadGateway, resp.StatusCode == http.StatusGatewayTimeout:
			return &command.ExitError{Code: command.ExitUnreachable, Err: errorOf(resp, raw)}
		case resp.StatusCode != http.StatusOK && line.Error == nil:
			return errorOf(resp, raw)
		case err != nil:
			return &command.ExitError{Code: command.ExitUnreachable, Err: fmt.Errorf("the watch broke: %w", err)}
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
	return &command.ExitError{Code: max(command.ExitFailure, streamExitCodes[status.Code]), Err: errors.New(command.Printable(status.Message))}
}

// A liveListing prints rows as they come: a table whose columns only widen, CSV, or a JSON object a line.
type liveListing[T proto.Message] struct {
	out        io.Writer
	format     format
	table, csv []column[T]
	begun      bool
	widths     []int
}

func (l *liveListing[T]) print(rows []T) error {
	withHeader := !l.begun
	l.begun = true
	switch l.format {
	case "json":
		return printJSONLines(l.out, rows)
	case "csv":
		return printCSVRows(l.out, l.csv, rows, withHeader)
	}
	return l.printTable(rows, withHeader)
}

func (l *liveListing[T]) printTable(rows []T, withHeader bool) error {
	lines := make([][]string, 1+len(rows))
	for _, c := range l.table {
		lines[0] = append(lines[0], c.header())
		for i, row := range rows {
			lines[1+i] = append(lines[1+i], cmp.Or(command.Printable(c.value(row)), "-"))
		}
	}
	if withHeader {
		l.widths = make([]int, len(l.table))
	} else {
		lines = lines[1:]
	}
	for _, cells := range lines {
		for i, cell := range cells {
			l.widths[i] = max(l.widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, cells := range lines {
		for i := range cells[:len(cells)-1] {
			cells[i] = fmt.Sprintf("%-*s", l.widths[i], cells[i])
		}
		if _, err := fmt.Fprintln(l.out, strings.Join(cells, "  ")); err != nil {
			return err
		}
	}
	return nil
}

func printJSONLines[T proto.Message](out io.Writer, rows []T) error {
	for _, row := range rows {
		encoded, err := protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(row)
		if err != nil {
			return err
		}
		if err := json.NewEncoder(out).Encode(json.RawMessage(encoded)); err != nil {
			return err
		}
	}
	return nil
}
