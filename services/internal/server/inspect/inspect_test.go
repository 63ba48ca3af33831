package inspect

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/text/encoding/unicode"
)

func expectOne(t *testing.T, found findings, status Status, text string) {
	t.Helper()
	if len(found) != 1 || found[0].Status != status || !strings.Contains(found[0].Detail+found[0].Fix, text) {
		t.Errorf("found %v, want one %s with %q", found, status, text)
	}
}

func TestTopicsAreJudged(t *testing.T) {
	three := []int32{0, 1, 2}
	sound := kadm.PartitionDetail{Replicas: three, ISR: three}
	for _, c := range []struct {
		partition      kadm.PartitionDetail
		setting, value string
		status         Status
		text           string
	}{
		{sound, "retention.ms", "-1", OK, "replicas: 3"},
		{sound, "cleanup.policy", "compact,delete", Failed, "cleanup.policy=delete"},
		{sound, "retention.ms", "3600000", Warning, "only 1h"},
		{sound, "max.message.bytes", "1048588", Warning, "max.message.bytes=8388608"},
		{sound, "min.insync.replicas", "1", Warning, "min.insync.replicas=2"},
		{kadm.PartitionDetail{Replicas: three, ISR: three[:2]}, "min.insync.replicas", "2", Warning, "not in sync"},
		{kadm.PartitionDetail{Replicas: three, ISR: three[:1]}, "min.insync.replicas", "2", Failed, "refuse writes"},
		{kadm.PartitionDetail{Replicas: three, Leader: -1}, "min.insync.replicas", "2", Failed, "no leader"},
		{kadm.PartitionDetail{Replicas: three[:1], ISR: three[:1]}, "min.insync.replicas", "1", Warning, "replication factor is 1"},
	} {
		var found findings
		found.judgeTopic(kadm.TopicDetail{Topic: "t", Partitions: kadm.PartitionDetails{0: c.partition}}, map[string]string{c.setting: c.value}, 3)
		expectOne(t, found, c.status, c.text)
	}
}

func TestClocksAreJudged(t *testing.T) {
	judge := func(skew time.Duration) (found findings) {
		found.judgeClock("clock", "a", "b", skew)
		found.otherwiseOK("clock", "close")
		return found
	}
	expectOne(t, judge(-time.Second), OK, "close")
	expectOne(t, judge(-5*time.Second), Warning, "5s behind")
	expectOne(t, judge(2*time.Minute), Failed, "2m0s ahead")
}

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

func TestAReplacementIsReadAsEditorsSaveIt(t *testing.T) {
	const text = "\r\n{\"backend\":\r\n\t\"zürich\"}\r\n\r\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	for _, saved := range []string{text, "\ufeff" + text, wide} {
		if r, err := ReadReplacement(strings.NewReader(saved)); err != nil || r.GetBackend() != "zürich" {
			t.Errorf("%q was read as %v, %v", saved, r, err)
		}
	}
	for saved, cause := range map[string]string{" \n": "empty", `{"bakend": "b"}`: "bakend", text + text: "not a Report"} {
		if _, err := ReadReplacement(strings.NewReader(saved)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q ended with %v, want %q", saved, err, cause)
		}
	}
}
