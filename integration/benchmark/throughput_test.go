package benchmark

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/muster/integration/internal/stack"
	"example.com/muster/services/registry"
)

// A node update counts as stored only once its output record has left the outbox too.
const nodesPublished = `--stored-query=SELECT backend, hostname, labels ->> 'bench.muster/mark' FROM nodestate.v1_nodes WHERE NOT EXISTS (TABLE nodestate.outbox)`

func BenchmarkThroughput(b *testing.B) {
	s := newSite(b)
	b.Run("acks", func(b *testing.B) {
		in := s.install(b, stack.Protobuf, stack.Gateway)
		const unary = "--acks-only --unary --backends=1 --streams=1 --messages=5000"
		// These let the broker's JVM compile its code.
		in.load(b, "--acks-only --messages=500000")
		in.load(b, unary)
		in.produceOneAtATime(b)
		for range *runs {
			figures.add(acks, in.load(b, "--acks-only --messages=300000").Acked)
			figures.add(unaryAcks, in.load(b, unary).Acked)
			figures.add(produced, in.produceOneAtATime(b))
		}
	})
	for _, encoding := range stack.Encodings {
		suffix, scale := "", 1
		if encoding == stack.JSON {
			suffix, scale = inJSON, 2
		}
		b.Run(string(encoding), func(b *testing.B) {
			in := s.install(b, encoding, stack.All...)
			in.warmUp(b, 200_000/scale)
			stored := func(name, kind string, messages int, more ...string) {
				b.Run(kind, func(b *testing.B) {
					for range *runs {
						figures.add(name+suffix, in.load(b, fmt.Sprintf("--kind=%s --messages=%d", kind, messages/scale), more...).Stored)
						in.awaitQuiet(b)
					}
				})
			}
			stored(nodesStored, "node", 150_000, nodesPublished)
			stored(usageStored, "usage", 300_000)
			if encoding == stack.Protobuf {
				stored("unchanged nodes stored a second", "resync", 150_000)
				b.Run("ceiling", in.measureCeilings)
			}
		})
	}
	b.Run("OSMO", s.measureOSMO)
}

// warmUp lets the broker's JVM compile its code, which otherwise takes a sixth of the CPU.
func (in installation) warmUp(b *testing.B, messages int) {
	in.load(b, fmt.Sprint("--kind=mixed --messages=", messages))
	in.awaitQuiet(b)
}

// awaitQuiet keeps one run's background work out of the next.
func (in installation) awaitQuiet(b *testing.B) {
	b.Helper()
	began := time.Now()
	for in.backlog(b) > 0 {
		time.Sleep(100 * time.Millisecond)
	}
	b.Logf("quiet after %.1f s more", time.Since(began).Seconds())
}

// backlog counts the records that consumers have yet to read, and the rows that they have set aside.
func (in installation) backlog(b *testing.B) int {
	n := in.Count(b, `SELECT (SELECT coalesce(sum(count), 0) FROM usage.new_samples) + (SELECT count(*) FROM usage.new_attempts)
		+ (SELECT count(*) FROM taskfailure.changed_runs)`)
	for _, service := range stack.Consumers {
		n += int(in.Lag(b, service))
	}
	return n
}

func (in installation) produceOneAtATime(b *testing.B) (perSecond float64) {
	client, err := kgo.NewClient(kgo.SeedBrokers(in.kafka.Brokers()...), kgo.ProducerLinger(0), kgo.DefaultProduceTopic(in.TopicName(registry.NodesTopic)))
	must(b, err)
	defer client.Close()
	const count, messageBytes = 5000, 1450
	value := make([]byte, messageBytes)
	rand.Read(value)
	must(b, client.ProduceSync(b.Context(), kgo.SliceRecord(value)).FirstErr())
	began := time.Now()
	for i := range count {
		must(b, client.ProduceSync(b.Context(), kgo.KeySliceRecord(fmt.Append(nil, i), value)).FirstErr())
	}
	return count / time.Since(began).Seconds()
}
