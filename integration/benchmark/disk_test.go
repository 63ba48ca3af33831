package benchmark

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/muster/services/registry"
)

// measureDisk divides the size of each table and topic by the number of things in it.
func (in installation) measureDisk(b *testing.B) {
	for _, kept := range []struct {
		what string
		// The first table has a row for each.
		tables []string
	}{
		{"a node", []string{"nodestate.nodes", "nodestate.phases", "usage.nodes", "usage.timelines"}},
		{"a node change", []string{"nodestate.history"}},
		{"a usage change", []string{"usage.samples"}},
		{"a step of usage history", []string{"usage.steps"}},
		{"an attempt", []string{"taskfailure.attempts", "usage.attempts"}},
		{"a run", []string{"taskfailure.runs", "taskfailure.generations"}},
	} {
		var bytes int
		for _, table := range kept.tables {
			bytes += in.Count(b, "SELECT pg_total_relation_size('"+table+"')")
		}
		figures.add("PostgreSQL: bytes for "+kept.what, float64(bytes)/float64(in.Count(b, "SELECT count(*) FROM "+kept.tables[0])))
	}

	dirs, err := in.Admin.DescribeAllLogDirs(b.Context(), nil)
	must(b, err)
	sizes := map[string]int64{}
	dirs.Each(func(dir kadm.DescribedLogDir) {
		dir.Topics.Each(func(p kadm.DescribedLogDirPartition) { sizes[p.Topic] += p.Size })
	})
	for _, topic := range []registry.Topic{
		registry.NodesTopic, registry.UsageTopic, registry.TasksTopic, registry.NodeChangesTopic, registry.TaskChangesTopic, registry.RunChangesTopic,
	} {
		var records int64
		in.Ends(b, topic).Each(func(end kadm.ListedOffset) { records += end.Offset })
		figures.add("Kafka: bytes for a record of "+string(topic), float64(sizes[in.TopicName(topic)])/float64(records))
	}
}
