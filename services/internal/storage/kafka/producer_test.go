package kafka

import "testing"

// The hashes are what org.apache.kafka.common.utils.Utils.murmur2 gives in Kafka's own tests. If
// this fails, an upgrade has changed which partition a node's records go to.
func TestKeysAreHashedAsJavaDoes(t *testing.T) {
	const partitions = 1 << 30
	for key, hash := range map[string]int32{"21": -973932308, "foobar": -790332482, "abc": 479470107} {
		if got, want := PartitionOf(key, partitions), int(hash&0x7fffffff)%partitions; got != want {
			t.Errorf("%q goes to partition %d, want %d", key, got, want)
		}
	}
}
