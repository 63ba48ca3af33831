package replay

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxLineBytes leaves room for the JSON form of the largest message.
	maxLineBytes = 16 << 20
	// sniffBytes is how much of a file decides its format.
	sniffBytes = 64 << 10
)

// An origin is the place in a file that a message or a problem comes from.
type origin struct {
	file string
	line int
}

func (o origin) String() string {
	return o.file + ":" + strconv.Itoa(o.line)
}

// decodeText turns UTF-8 or UTF-16, with or without a byte-order mark, into UTF-8.
func decodeText(r io.Reader) *bufio.Reader {
	raw := bufio.NewReader(r)
	var unmarked transform.Transformer = transform.Nop
	// Every format starts with ASCII, so a zero in the first two bytes gives UTF-16 away.
	if head, _ := raw.Peek(2); len(head) == 2 && (head[0] == 0) != (head[1] == 0) {
		order := unicode.LittleEndian
		if head[0] == 0 {
			order = unicode.BigEndian
		}
		unmarked = unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder()
	}
	return bufio.NewReaderSize(transform.NewReader(raw, unicode.BOMOverride(unmarked)), sniffBytes)
}

// eachLine visits the lines that are neither blank nor comments, until visit fails.
func eachLine(file string, r io.Reader, visit func(at origin, line string) error) error {
	scanner := bufio.NewScanner(r)
	scanner.Buffer(nil, maxLineBytes+len("\r\n"))
	scanner.Split(lineSplitter())
	at := origin{file, 1}
	for ; scanner.Scan(); at.line++ {
		// Files that were joined keep their byte-order marks, and some DOS tools end with a Ctrl-Z.
		line := strings.Trim(scanner.Text(), "\ufeff\x1a")
		if trimmed := strings.TrimSpace(line); trimmed == "" || trimmed[0] == '#' {
			continue
		}
		if err := visit(at, line); err != nil {
			return err
		}
	}
	switch err := scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("%s: the line is over the limit of %d MiB", at, maxLineBytes>>20)
	case err != nil:
		return fmt.Errorf("%s: %w", at, err)
	}
	return nil
}

// lineSplitter ends lines at LF, CRLF or CR.
func lineSplitter() bufio.SplitFunc {
	searched := 0 // a long line comes in many small reads, which must not each search all of it
	return func(data []byte, atEOF bool) (int, []byte, error) {
		end := len(data)
		if i := bytes.IndexAny(data[searched:], "\r\n"); i >= 0 {
			end = searched + i
		}
		rest := data[end:]
		if len(data) == 0 || !atEOF && (len(rest) == 0 || string(rest) == "\r") {
			searched = end
			return 0, nil, nil
		}
		searched = 0
		if bytes.HasPrefix(rest, []byte("\r\n")) {
			return end + 2, data[:end], nil
		}
		return min(end+1, len(data)), data[:end], nil
	}
}

// excerpt quotes a value from a file for an error message.
func excerpt(value string) string {
	return fmt.Sprintf("%.60q", value)
}
