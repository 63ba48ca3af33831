// Package replay sends recorded messages and public cluster traces to a gateway.
//
// Every file is read and checked before anything is sent. Traces are then played from memory, on
// one timeline; JSON Lines are read a second time, so they may be of any size.
package replay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/client/sender"
)

type message = operatorpb.ListenerMessage

// A sink takes messages in order, and stops their source by failing.
type sink func(from origin, msg *message) error

var errNotUTF8 = errors.New("the text is not UTF-8; save the file as UTF-8")

// An input is the checked content of a command's files.
type input struct {
	machines   []*machine
	pods       []*pod
	faults     []*faultEvent
	recordings []recording

	records  int // good and bad
	badLines problems
	claimed  map[string]origin
	cleanups []func()
}

// A recording is a file of JSON Lines.
type recording struct {
	name     string
	content  *io.SectionReader
	messages int
}

func (r recording) eachLine(visit func(at origin, line string) error) error {
	return eachLine(r.name, decodeText(io.NewSectionReader(r.content, 0, r.content.Size())), visit)
}

// open reads and checks the file at path, or stdin if that is "-".
func (in *input) open(ctx context.Context, path string, stdin io.Reader) error {
	if path == "-" {
		return in.spool(ctx, "stdin", stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	in.cleanups = append(in.cleanups, func() { _ = file.Close() })
	info, err := file.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%s is a directory; name the files in it", path)
	case !info.Mode().IsRegular():
		return in.spool(ctx, path, file)
	}
	return in.read(path, io.NewSectionReader(interruptible{ctx, file}, 0, info.Size()))
}

// spool copies a pipe to a temporary file, since a pipe can't be read twice.
func (in *input) spool(ctx context.Context, name string, pipe io.Reader) error {
	file, err := os.CreateTemp("", "muster-replay-")
	if err != nil {
		return fmt.Errorf("copy %s: %w", name, err)
	}
	in.cleanups = append(in.cleanups, func() {
		_ = file.Close()
		_ = os.Remove(file.Name())
	})
	var size int64
	copied := make(chan error, 1)
	go func() { // a read from a pipe or a terminal can't be cancelled
		var err error
		size, err = io.Copy(file, pipe)
		copied <- err
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-copied:
		if err != nil {
			return fmt.Errorf("copy %s: %w", name, err)
		}
	}
	return in.read(name, io.NewSectionReader(interruptible{ctx, file}, 0, size))
}

// interruptible lets Ctrl-C stop the reading of a large file.
type interruptible struct {
	ctx  context.Context
	file io.ReaderAt
}

func (r interruptible) ReadAt(p []byte, offset int64) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.file.ReadAt(p, offset)
}

func (in *input) close() {
	for _, cleanup := range in.cleanups {
		cleanup()
	}
}

// read adds one file. It collects bad lines, and fails only if the file as a whole is unusable.
func (in *input) read(name string, content *io.SectionReader) error {
	if err := in.claim("file "+name, origin{}); err != nil {
		return fmt.Errorf("%s is named twice", name)
	}
	text := decodeText(content)
	head, err := text.Peek(sniffBytes)
	if errors.Is(err, io.EOF) {
		err = nil
	} else if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	before := in.records
	format, h := detect(head)
	switch format {
	case nodeList:
		err = in.readTable(name, text, h, nodeColumns, in.addMachine)
	case podList:
		err = in.readPods(name, text, h)
	case faultTrace:
		err = in.readFaults(name, text)
	case jsonLines:
		err = in.checkRecording(recording{name: name, content: content})
	case binary:
		err = fmt.Errorf("%s is not text in UTF-8, or in UTF-16 with a byte-order mark; "+
			"save it as UTF-8, unpack it if it is compressed, or save it as CSV if it is a workbook", name)
	case bareCR:
		err = fmt.Errorf("%s: %w", name, errBareCR)
	case unknown:
		err = fmt.Errorf("%s is not JSON Lines, a fault trace (a JSON array), "+
			"a node list (CSV with the header %s) or a pod list (CSV with the header %s)",
			name, strings.Join(nodeColumns, ","), strings.Join(podColumns, ","))
	case blank:
	}
	if err == nil && in.records == before {
		return fmt.Errorf("%s holds nothing to replay", name)
	}
	return err
}

type format int

const (
	blank format = iota
	unknown
	binary
	bareCR
	jsonLines
	nodeList
	podList
	faultTrace
)

// detect tells a file's format from its start, looking past titles and bad lines.
func detect(head []byte) (found format, h header) {
	err := eachLine("", bytes.NewReader(head), func(at origin, line string) error {
		start := strings.TrimSpace(line)
		var isHeader bool
		h, isHeader = parseHeader(at, line)
		switch {
		case strings.ContainsRune(line, 0):
			// UTF-16 without a mark ends up here, since half of its bytes are zero.
			found = binary
		case strings.HasPrefix(start, "{"):
			found = jsonLines
		case opensArray(start):
			found = faultTrace
		case isHeader && h.count(podColumns) > h.count(nodeColumns):
			found = podList
		case isHeader:
			found = nodeList
		default:
			found = unknown
			return nil
		}
		return io.EOF
	})
	switch {
	case errors.Is(err, errBareCR) && bytes.ContainsRune(head, 0):
		found = binary
	case errors.Is(err, errBareCR):
		found = bareCR
	case found == blank && len(head) == sniffBytes:
		found = unknown
	}
	return found, h
}

// opensArray tells the start of an array of objects from a title in brackets.
func opensArray(line string) bool {
	rest, ok := strings.CutPrefix(line, "[")
	rest = strings.TrimSpace(rest)
	return ok && (rest == "" || rest[0] == '{' || rest[0] == ']')
}

func (in *input) readPods(name string, text io.Reader, h header) error {
	first := len(in.pods)
	if err := in.readTable(name, text, h, podColumns, in.addPod); err != nil || len(in.pods) == first {
		return err
	}
	if err := in.claim("pod list "+identify(in.pods[first:]), origin{name, h.line}); err != nil {
		return fmt.Errorf("%s has the same pods as an earlier file", name)
	}
	return nil
}

func (in *input) checkRecording(r recording) error {
	var stamper sender.Stamper
	err := r.eachLine(func(at origin, line string) error {
		_, err := parseMessage(line, &stamper)
		if err == nil {
			r.messages++
		}
		in.count(at, err)
		return nil
	})
	in.recordings = append(in.recordings, r)
	return err
}

// count notes one record, which is bad if err is not nil.
func (in *input) count(at origin, err error) {
	in.records++
	if err != nil {
		in.badLines.add(at, err.Error())
	}
}

// claim fails if the thing has been listed before.
func (in *input) claim(thing string, at origin) error {
	if first, ok := in.claimed[thing]; ok {
		return fmt.Errorf("%s is already listed at %s", thing, first)
	}
	if in.claimed == nil {
		in.claimed = map[string]origin{}
	}
	in.claimed[thing] = at
	return nil
}

// play gives out every message: first the traces, laid out to finish at end, and then the
// recordings. It returns the number of scheduled pods that found no node.
func (in *input) play(end time.Time, out sink) (unplaced int, err error) {
	unplaced, err = in.playTraces(end, out)
	if err != nil {
		return unplaced, err
	}
	var stamper sender.Stamper
	for _, r := range in.recordings {
		if err := r.eachLine(func(at origin, line string) error {
			if msg, err := parseMessage(line, &stamper); err == nil { // bad lines are already counted
				return out(at, msg)
			}
			return nil
		}); err != nil {
			return unplaced, err
		}
	}
	return unplaced, nil
}

// size is the number of messages that play gives.
func (in *input) size() (messages int) {
	_, _ = in.playTraces(time.Now(), func(origin, *message) error {
		messages++
		return nil
	})
	for _, r := range in.recordings {
		messages += r.messages
	}
	return messages
}
