package bench

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/times"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
)

type kind string

const (
	nodeKind   kind = "node"
	usageKind  kind = "usage"
	resyncKind kind = "resync"
	taskKind   kind = "task"
	mixedKind  kind = "mixed"
)

// mix is what each ten mixed messages are.
var mix = []kind{nodeKind, usageKind, taskKind, usageKind, taskKind, nodeKind, usageKind, taskKind, usageKind, taskKind}

// markLabel is the one label that changes from report to report.
const markLabel = "bench.muster/mark"

// Field numbers of ListenerMessage and its bodies. Messages are put together from bytes, because
// encoding their maps would cost the client more than the server spends on them.
const (
	uuidField, timestampField       = 1, 2
	podField, nodeField, usageField = 3, 5, 6
	hostnameField                   = 1
	labelsField                     = 6
	usedField, otherUseField        = 2, 3
)

// A node is one of the fleet's, and what the tables should end up saying of it.
type node struct {
	fleet.NodeKey
	// rest is the part of its report that never changes.
	rest []byte
	// mark is empty until it has been sent something that is read back.
	mark string
}

func newFleet(c *config) [][]*node {
	shapes := make([][]byte, 16)
	for i := range shapes {
		shapes[i] = shape(rand.New(rand.NewPCG(uint64(i), 0)))
	}
	streams := make([][]*node, c.streams)
	for i := range c.nodes {
		stream := i % c.streams
		key := fleet.NodeKey{
			Backend:  fmt.Sprintf("%s-%03d", c.prefix, stream%c.backends),
			Hostname: fmt.Sprintf("gpu-node-%07d", i),
		}
		streams[stream] = append(streams[stream], &node{NodeKey: key, rest: shapes[i/c.streams%len(shapes)]})
	}
	return streams
}

// shape has 28 of a node's 30 labels, in no order, as a Go client writes a map.
func shape(r *rand.Rand) []byte {
	body, _ := proto.Marshal(&operatorpb.UpdateNodeBody{ // Its strings are valid.
		Available:  true,
		Conditions: []string{fleet.ReadyCondition},
		AllocatableFields: map[string]string{
			resources.CPU:              "191",
			resources.Memory:           "2063123456Ki",
			resources.EphemeralStorage: "27866013412Ki",
			resources.NvidiaGPU:        "8",
			resources.Pods:             "110",
		},
		Taints: []*operatorpb.Taint{{Key: resources.NvidiaGPU, Value: "present", Effect: string(corev1.TaintEffectNoSchedule)}},
	})
	labels := [][2]string{
		{resources.GPUModelLabel, "NVIDIA-H100-80GB-HBM3"}, {"node.kubernetes.io/instance-type", "p5.48xlarge"},
		{"topology.kubernetes.io/zone", fmt.Sprint("us-east-1", string(rune('a'+r.IntN(3))))}, {"kubernetes.io/arch", "amd64"},
	}
	for i := len(labels); i < 28; i++ {
		labels = append(labels, [2]string{fmt.Sprintf("feature.node.example/trait-%02d", i), fmt.Sprintf("%08x", r.Uint32())})
	}
	r.Shuffle(len(labels), func(i, j int) { labels[i], labels[j] = labels[j], labels[i] })
	for _, label := range labels {
		body = appendEntry(body, labelsField, label[0], label[1])
	}
	return body
}

func appendText(to []byte, field protowire.Number, text string) []byte {
	return protowire.AppendString(protowire.AppendTag(to, field, protowire.BytesType), text)
}

func appendEntry(to []byte, field protowire.Number, key, value string) []byte {
	size := 2 + protowire.SizeBytes(len(key)) + protowire.SizeBytes(len(value))
	to = protowire.AppendVarint(protowire.AppendTag(to, field, protowire.BytesType), uint64(size))
	return appendText(appendText(to, 1, key), 2, value)
}

// A script makes one stream's messages, going round its nodes.
type script struct {
	kind  kind
	nodes []*node
	// run tells this run's marks and names from those of earlier ones.
	run           int64
	stream        int
	sent, tasks   int
	last          time.Time
	body, message []byte
}

func (s *script) uuid(i int) string {
	var id [16]byte
	binary.BigEndian.PutUint64(id[:], uint64(s.run)<<16|uint64(s.stream))
	binary.BigEndian.PutUint64(id[8:], uint64(i))
	return hex.EncodeToString(id[:])
}

// next returns an encoded ListenerMessage, which the next call overwrites.
func (s *script) next() []byte {
	n := s.nodes[s.sent%len(s.nodes)]
	round := s.sent / len(s.nodes)
	kind := s.kind
	if kind == mixedKind {
		kind = mix[(s.sent+round)%len(mix)]
	}
	s.last = times.Latest(time.Now().UTC().Truncate(time.Microsecond), s.last.Add(time.Microsecond))
	mark := strconv.FormatInt(s.run+int64(round), 10)
	field := protowire.Number(nodeField)
	switch kind {
	case nodeKind:
		s.body = n.appendReport(s.body[:0], mark)
		n.mark = mark
	case resyncKind:
		s.body = n.appendReport(s.body[:0], "0")
		n.mark = strconv.FormatInt(s.last.UnixMicro(), 10)
	case usageKind:
		field = usageField
		s.body = n.appendUsage(s.body[:0], mark, (int(s.run)+round+s.sent)%9)
		n.mark = mark
	default:
		field = podField
		s.body = s.appendTask(s.body[:0])
	}
	s.message = appendText(s.message[:0], uuidField, s.uuid(s.sent))
	s.message = appendText(s.message, timestampField, strings.TrimSuffix(s.last.Format(time.RFC3339Nano), "Z"))
	s.message = protowire.AppendBytes(protowire.AppendTag(s.message, field, protowire.BytesType), s.body)
	s.sent++
	return s.message
}

func (n *node) appendReport(to []byte, mark string) []byte {
	to = append(appendText(to, hostnameField, n.Hostname), n.rest...)
	return appendEntry(appendEntry(to, labelsField, corev1.LabelHostname, n.Hostname), labelsField, markLabel, mark)
}

func (n *node) appendUsage(to []byte, mark string, gpus int) []byte {
	to = appendText(to, hostnameField, n.Hostname)
	to = appendEntry(to, usedField, resources.CPU, strconv.Itoa(2+20*gpus))
	to = appendEntry(to, usedField, resources.Memory, mark)
	to = appendEntry(to, usedField, resources.EphemeralStorage, "104857600Ki")
	to = appendEntry(to, usedField, resources.NvidiaGPU, strconv.Itoa(gpus))
	to = appendEntry(to, otherUseField, resources.CPU, "2")
	to = appendEntry(to, otherUseField, resources.Memory, "4194304Ki")
	to = appendEntry(to, otherUseField, resources.EphemeralStorage, "0")
	return appendEntry(to, otherUseField, resources.NvidiaGPU, "0")
}

// appendTask adds a finished attempt. In a mix it starts one, or finishes the one before.
func (s *script) appendTask(to []byte) []byte {
	task := s.tasks
	status, exitCode := report.Completed, int32(0)
	if s.kind == mixedKind {
		task /= 2
		if s.tasks%2 == 0 {
			status, exitCode = report.Running, -1
		}
	}
	s.tasks++
	to, _ = proto.MarshalOptions{}.MarshalAppend(to, &operatorpb.UpdatePodBody{ // Its strings are valid.
		WorkflowUuid: s.uuid(task / 8),
		TaskUuid:     s.uuid(task),
		Node:         s.nodes[task%len(s.nodes)].Hostname,
		Status:       status,
		ExitCode:     exitCode,
	})
	return to
}

func marked(streams [][]*node) []*node {
	return slices.DeleteFunc(slices.Concat(streams...), func(n *node) bool { return n.mark == "" })
}
