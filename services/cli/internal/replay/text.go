package replay

import (
	"bufio"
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

// errBareCR refuses line ends that would hide the lines after them, as within a comment.
var errBareCR = errors.New("a line ends with a carriage return alone; save the file with LF or CRLF line ends")

// decodeText reads UTF-8, or UTF-16 that starts with a byte-order mark. UTF-8 passes unchanged, so that
// a line with invalid bytes is refused by its number, where a decoder would silently replace them.
func decodeText(r io.Reader) *bufio.Reader {
	return bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), sniffBytes)
}

// eachLine visits the lines that are neither blank nor comments, until visit fails.
func eachLine(file string, r io.Reader, visit func(at origin, line string) error) error {
	scanner := bufio.NewScanner(r)
	scanner.Buffer(nil, maxLineBytes+len("\r\n"))
	at := origin{file, 1}
	for ; scanner.Scan(); at.line++ {
		// Files that were joined keep their byte-order marks, and some DOS tools end with a Ctrl-Z.
		line := strings.Trim(scanner.Text(), "\ufeff\x1a")
		trimmed := strings.TrimSpace(line)
		if strings.Contains(trimmed, "\r") {
			return fmt.Errorf("%s: %w", at, errBareCR)
		}
		if trimmed == "" || trimmed[0] == '#' {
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

// excerpt quotes a value from a file for an error message.
func excerpt(value string) string {
	return fmt.Sprintf("%.60q", value)
}
