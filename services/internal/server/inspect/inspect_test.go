package inspect

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestMergingKeepsEachPartitionInOrder(t *testing.T) {
	var records []*kgo.Record
	for index, seconds := range [][]int64{{1, 5, 2}, {3, 6}} {
		for _, second := range seconds {
			records = append(records, &kgo.Record{Partition: int32(index), Timestamp: time.Unix(second, 0)})
		}
	}
	var got []int64
	for _, r := range mergeByTime(records) {
		got = append(got, r.Timestamp.Unix())
	}
	if want := "[1 3 5 2 6]"; fmt.Sprint(got) != want {
		t.Errorf("merged into %v, want %s", got, want)
	}
}
