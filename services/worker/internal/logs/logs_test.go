package logs

import (
	"fmt"
	"testing"

	"example.com/muster/services/internal/client/executor"
)

func TestOnlyTheEndIsKept(t *testing.T) {
	store := &Store{Dir: t.TempDir(), TaskBytes: 8, AllBytes: 5}
	ref := executor.Ref{TaskUUID: "../t"}
	w, err := store.Create(ref)
	if err != nil {
		t.Fatal(err)
	}
	read := func(offset int64) (all string) {
		for {
			chunk, err := store.Read(ref, offset, 3)
			if err != nil {
				return err.Error()
			}
			all += fmt.Sprintf("%d:%s ", chunk.GetOffset(), chunk.GetData())
			offset = chunk.GetOffset() + int64(len(chunk.GetData()))
			if chunk.GetEnded() || len(chunk.GetData()) == 0 {
				return all + fmt.Sprint(chunk.GetEnded())
			}
		}
	}
	expect := func(got, want string) {
		t.Helper()
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	fmt.Fprint(w, "0123456789abcd")
	expect(fmt.Sprint(store.Prune(), read(0)), "<nil>8:89a 11:b 12:cd 14: false")
	w.Close()
	expect(read(11), "11:b 12:cd true")
	expect(fmt.Sprint(store.Prune(), read(0)), "<nil>the task has not started here, or its log is no longer kept")
}
