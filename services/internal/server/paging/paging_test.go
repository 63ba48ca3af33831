package paging

import (
	"slices"
	"testing"

	"example.com/muster/services/internal/base/safetext"
)

func TestSize(t *testing.T) {
	for requested, want := range map[int32]int{0: DefaultSize, 1: 1, MaxSize: MaxSize, MaxSize + 1: MaxSize} {
		if got, err := Size(requested); got != want || err != nil {
			t.Errorf("page_size %d gave %d, %v", requested, got, err)
		}
	}
	if _, err := Size(-1); err == nil {
		t.Error("a negative page_size was accepted")
	}
}

func TestATokenOpensOnlyItsOwnList(t *testing.T) {
	token := Token("nodes", "b1", `n"1`)
	if key, err := Key(token, "nodes", 2); err != nil || !slices.Equal(key, []string{"b1", `n"1`}) {
		t.Errorf("got %q, %v", key, err)
	}
	for _, bad := range []string{Token("tasks", "b1", "n1"), Token("nodes", "b1"), Token("nodes", "b1", "\x00"), token[1:], "!"} {
		if _, err := Key(bad, "nodes", 2); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func FuzzKey(f *testing.F) {
	f.Add(Token("nodes", "b1", "n1"))
	f.Fuzz(func(t *testing.T, token string) {
		key, err := Key(token, "nodes", 2)
		if err == nil && token != "" && (len(key) != 2 || key[0]+key[1] != safetext.Clean(key[0]+key[1])) {
			t.Errorf("%q gave %q", token, key)
		}
	})
}
