package integration

import (
	"fmt"
	"hash/crc32"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/muster/integration/internal/stack"
	"example.com/muster/services/registry"
)

func TestConsumersReadWhatAnyoneWrote(t *testing.T) {
	takeTurn(t)
	const partitions = 3
	s := stack.Start(t, stack.Config{Partitions: partitions})

	t.Run("bad records are parked and counted, and the partition moves on", func(t *testing.T) {
		for _, c := range []struct {
			service stack.Service
			topic   registry.Topic
			report  func(host string) *stack.Message
		}{
			{stack.NodeState, registry.NodesTopic, func(host string) *stack.Message { return node(1, host, "8") }},
			{stack.Usage, registry.UsageTopic, func(host string) *stack.Message { return use(1, host, "2") }},
			{stack.TaskFailure, registry.TasksTopic, func(host string) *stack.Message { return pod(1, "on-"+host, host, "RUNNING") }},
		} {
			backend := "parked-" + string(c.service)
			key := backend + "/a"
			bad := []*kgo.Record{
				{Key: []byte(key), Value: []byte("\xff\xffgarbage")},
				{Key: []byte(key)},
				{Key: []byte(key), Value: []byte(`{"message": {"uuid": "1", "update_rack": {}}}`)},
				stack.Protobuf.Record(t, key, stack.Report(backend, c.report("a/b"))),
			}
			first, last := c.report("a"), c.report("b")
			s.Produce(t, c.topic, 0, slices.Concat(
				[]*kgo.Record{stack.Protobuf.Record(t, key, stack.Report(backend, first))}, bad,
				[]*kgo.Record{stack.JSON.Record(t, backend+"/b", stack.Report(backend, last))})...)
			hosts := reports{node(0, "a", "4"), node(0, "b", "4")}
			s.Send(t, backend, hosts...)
			expectTables(t, s, backend, append(hosts, first, last)...)

			var got, want []string
			for _, l := range s.DeadLetters(t, backend) {
				got = append(got, fmt.Sprintf("%s %s@%d %q", l.GetService(), l.GetOrigin().GetTopic(), l.GetOrigin().GetOffset(), l.GetValue()))
			}
			for _, r := range bad {
				want = append(want, fmt.Sprintf("%s %s@%d %q", c.service, r.Topic, r.Offset, r.Value))
			}
			expect(t, "dead letters", got, want)
			expect(t, "their count", s.Process(c.service).Metric(t, "muster_dead_letters_total"), float64(len(bad)))
		}
	})
	withBackend(t, "a record typed by hand needs no header", func(t *testing.T, backend string) {
		typed := `{"message": {"timestamp": "` + stack.At(1).Format(time.RFC3339) + `", "update_node": ` +
			`{"hostname": "a", "available": true, "conditions": ["Ready"], "allocatableFields": {"nvidia.com/gpu": "8"}}}}`
		s.Produce(t, registry.NodesTopic, 1, &kgo.Record{Key: []byte(backend + "/a"), Value: []byte(typed)})
		expectTables(t, s, backend, node(1, "a", "8"))
	})
	t.Run("the newer report wins when another client hashes its key elsewhere", func(t *testing.T) {
		t.Parallel()
		const backend, key = "hashed", "hashed/a"
		older, newer := node(1, "a", "8"), node(2, "a", "4")
		elsewhere := int32(crc32.ChecksumIEEE([]byte(key)) % partitions)
		s.Produce(t, registry.NodesTopic, elsewhere, stack.Protobuf.Record(t, key, stack.Report(backend, newer)))
		s.Settle(t)
		s.Send(t, backend, older)
		expectTables(t, s, backend, older, newer)

		used := map[int32]bool{}
		for _, r := range s.Records(t, registry.NodesTopic) {
			if string(r.Key) == key {
				used[r.Partition] = true
			}
		}
		expect(t, "partitions that hold the key", len(used), 2)
	})
}
