package xmaps

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func entries(m map[string]string) (list []string) {
	for key, value := range ShortestFirst(m) {
		list = append(list, key+"="+value)
	}
	return list
}

func TestAMapsOrderDoesNotDependOnTheMapsBeforeIt(t *testing.T) {
	long := strings.Repeat("k", longestKeptKey+1)
	for _, c := range []struct {
		m    map[string]string
		want []string
	}{
		{nil, nil},
		{map[string]string{"aa": "1", "c": "2", "b": "3"}, []string{"b=3", "c=2", "aa=1"}},
		{map[string]string{"aa": "4", "c": "5", "b": ""}, []string{"b=", "c=5", "aa=4"}},
		{map[string]string{"a": "1", "c": "2", "b": "3"}, []string{"a=1", "b=3", "c=2"}},
		{map[string]string{"a": "1", "c": "2", "b": "3", "": "4"}, []string{"=4", "a=1", "b=3", "c=2"}},
		{map[string]string{long: "1", "c": "2", "b": "3"}, []string{"b=3", "c=2", long + "=1"}},
	} {
		if got := entries(c.m); !slices.Equal(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
	if kept := *lastKeys[3].Load(); slices.Contains(kept, long) {
		t.Error("a key over the limit was kept")
	}
}

func TestAMapTooLargeToKeepIsSorted(t *testing.T) {
	m := map[string]string{}
	var want []string
	for i := range len(lastKeys) {
		m[fmt.Sprint(i)] = "v"
		want = append(want, fmt.Sprint(i, "=v"))
	}
	if got := entries(m); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
