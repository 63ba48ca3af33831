package paging

import (
	"slices"
	"strings"
	"testing"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
)

func TestSize(t *testing.T) {
	for requested, want := range map[int32]int{0: DefaultSize, 1: 1, MaxSize: MaxSize, MaxSize + 1: MaxSize} {
		if got, err := pageSize(requested); got != want || err != nil {
			t.Errorf("page_size %d gave %d, %v", requested, got, err)
		}
	}
	if _, err := pageSize(-1); err == nil {
		t.Error("a negative page_size was accepted")
	}
}

func TestATokenOpensOnlyItsOwnList(t *testing.T) {
	token := Token("nodes", "b1", `n"1`)
	if key, err := keyIn(token, "nodes", 2); err != nil || !slices.Equal(key, []string{"b1", `n"1`}) {
		t.Errorf("got %q, %v", key, err)
	}
	for _, bad := range []string{Token("tasks", "b1", "n1"), Token("nodes", "b1"), Token("nodes", "b1", "\x00"), token[1:], "!"} {
		if _, err := keyIn(bad, "nodes", 2); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func FuzzKey(f *testing.F) {
	f.Add(Token("nodes", "b1", "n1"))
	f.Fuzz(func(t *testing.T, token string) {
		key, err := keyIn(token, "nodes", 2)
		if err == nil && token != "" && (len(key) != 2 || key[0]+key[1] != safetext.Clean(key[0]+key[1])) {
			t.Errorf("%q gave %q", token, key)
		}
	})
}

func TestPagesCoverAListExactlyOnce(t *testing.T) {
	for name, c := range map[string]struct {
		pageSize  int32
		itemBytes int
		want      string
	}{
		"with a short last page":  {pageSize: 3, want: "abc|d|"},
		"with a full last page":   {pageSize: 2, want: "ab|cd|"},
		"of large items":          {itemBytes: MaxBytes * 2 / 5, want: "ab|cd|"},
		"of items above a page's": {itemBytes: MaxBytes + 1, want: "a|b|c|d|"},
	} {
		got, req := "", &musterv1.ListNodesRequest{PageSize: c.pageSize}
		for more := true; more; more = req.GetPageToken() != "" {
			page, err := New[*musterv1.Node]("nodes", 1, req)
			if err != nil {
				t.Fatal(err)
			}
			var rest []*musterv1.Node
			for _, hostname := range []string{"a", "b", "c", "d"} {
				if len(rest) < page.Limit() && (page.After == nil || hostname > page.After[0]) {
					rest = append(rest, &musterv1.Node{Hostname: hostname, ProviderId: strings.Repeat("x", c.itemBytes)})
				}
			}
			page.AddAll(rest, func(n *musterv1.Node) []string { return []string{n.GetHostname()} })
			for _, n := range page.Items {
				got += n.GetHostname()
			}
			got += "|"
			req.PageToken = page.Next
		}
		if got != c.want {
			t.Errorf("the pages %s are %s, want %s", name, got, c.want)
		}
	}
}
