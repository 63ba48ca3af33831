// Package logs keeps the end of each task's output, within bounds for each and for all.
//
// A task has a folder of at most two files, each named after the offset at which it starts.
package logs

import (
	"errors"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/client/executor"
)

// maxLogs bounds the number of logs, however small they are.
const maxLogs = 10_000

// A Store is safe for concurrent use.
type Store struct {
	Dir string
	// TaskBytes is for each task, and AllBytes for all that have ended.
	TaskBytes, AllBytes int64

	mu   sync.Mutex
	open map[string]bool
}

func (s *Store) folder(ref executor.Ref) string {
	return filepath.Join(s.Dir, url.PathEscape(ref.TaskUUID)+"."+strconv.Itoa(int(ref.Attempt)))
}

func (s *Store) setOpen(folder string, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[string]bool{}
	}
	if open {
		s.open[folder] = true
	} else {
		delete(s.open, folder)
	}
}

func (s *Store) isOpen(folder string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[folder]
}

// A Writer is one task's log. It never fails: a full disk must not stop a task.
type Writer struct {
	store         *Store
	folder        string
	file          *os.File
	start, offset int64
	previous      string
}

// Create starts a log, in place of any earlier one of the same attempt.
func (s *Store) Create(ref executor.Ref) (*Writer, error) {
	w := &Writer{store: s, folder: s.folder(ref)}
	s.setOpen(w.folder, true)
	if err := errors.Join(os.RemoveAll(w.folder), os.MkdirAll(w.folder, 0o700)); err != nil {
		s.setOpen(w.folder, false)
		return nil, err
	}
	return w, nil
}

func (w *Writer) Write(data []byte) (int, error) {
	half := max(1, w.store.TaskBytes/2)
	for rest := data; len(rest) > 0; {
		if w.file == nil || w.offset-w.start == half {
			w.rotate()
		}
		room := half - (w.offset - w.start)
		size := min(int64(len(rest)), room)
		_, _ = w.file.Write(rest[:size])
		w.offset += size
		rest = rest[size:]
	}
	return len(data), nil
}

func (w *Writer) rotate() {
	if w.file != nil {
		_ = w.file.Close()
		_ = os.Remove(w.previous)
		w.previous = w.file.Name()
	}
	// A nil file takes writes, and fails them.
	w.file, _ = os.OpenFile(filepath.Join(w.folder, strconv.FormatInt(w.offset, 10)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	w.start = w.offset
}

// Close marks the log as ended.
func (w *Writer) Close() {
	_ = w.file.Close()
	w.store.setOpen(w.folder, false)
}

// Read returns what is kept from an offset on, up to the end of one file.
func (s *Store) Read(ref executor.Ref, offset int64, maxBytes int) (*musterv1.ReadJobLogResponse, error) {
	folder := s.folder(ref)
	// The log is checked first: if it is closed now, the files that are read next are complete.
	resp := &musterv1.ReadJobLogResponse{Offset: offset, Ended: !s.isOpen(folder)}
	files, err := os.ReadDir(folder)
	if errors.Is(err, os.ErrNotExist) {
		return nil, errors.New("the task has not started here, or its log is no longer kept")
	}
	var starts []int64
	for _, file := range files {
		if start, err := strconv.ParseInt(file.Name(), 10, 64); err == nil {
			starts = append(starts, start)
		}
	}
	slices.Sort(starts)
	for i, start := range starts {
		file, err := os.Open(filepath.Join(folder, strconv.FormatInt(start, 10)))
		if err != nil {
			continue // It has just been rotated away.
		}
		data := make([]byte, maxBytes)
		from := max(offset, start)
		n, err := file.ReadAt(data, from-start)
		_ = file.Close()
		if n > 0 {
			resp.Data = data[:n]
			resp.Offset = from
			resp.Ended = resp.GetEnded() && errors.Is(err, io.EOF) && i == len(starts)-1
			break
		}
	}
	return resp, err
}

// Prune deletes the oldest of the ended logs that are beyond the bounds.
func (s *Store) Prune() error {
	type kept struct {
		folder string
		at     time.Time
		bytes  int64
	}
	folders, err := os.ReadDir(s.Dir)
	var all []kept
	for _, folder := range folders {
		k := kept{folder: filepath.Join(s.Dir, folder.Name())}
		if info, err := folder.Info(); err == nil && !s.isOpen(k.folder) {
			files, _ := os.ReadDir(k.folder) // What cannot be read takes no room that can be counted.
			for _, file := range files {
				if info, err := file.Info(); err == nil {
					k.bytes += info.Size()
				}
			}
			k.at = info.ModTime()
			all = append(all, k)
		}
	}
	slices.SortFunc(all, func(a, b kept) int { return b.at.Compare(a.at) })
	var total int64
	for i, k := range all {
		total += k.bytes
		if total > s.AllBytes || i >= maxLogs {
			err = errors.Join(err, os.RemoveAll(k.folder))
		}
	}
	return err
}
