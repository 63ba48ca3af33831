package integration

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/proto"

	"example.com/muster/integration/internal/osmo"
	"example.com/muster/integration/internal/servers"
	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/registry"
)

const messageLimit = 4 << 20

// nodeOfSize is a report of exactly size bytes, padded with a label that compresses poorly.
func nodeOfSize(t *testing.T, hostname string, size int) *stack.Message {
	t.Helper()
	var padding strings.Builder
	for padding.Len() < size {
		padding.WriteString(rand.Text())
	}
	m := node(1, hostname, "8", label("padding", padding.String()[:size]))
	m.GetUpdateNode().LabelFields["padding"] = padding.String()[:2*size-proto.Size(m)]
	expect(t, "the padded message's size", proto.Size(m), size)
	return m
}

// spoiled is m with some of its bytes replaced by others, as many, that protobuf would refuse to encode.
func spoiled(t *testing.T, m *stack.Message, good, bad string) *stack.Message {
	t.Helper()
	wire, err := proto.Marshal(&stack.Message{Body: m.GetBody(), Timestamp: m.GetTimestamp()})
	must(t, err)
	return stack.Raw(0, bytes.ReplaceAll(wire, []byte(good), []byte(bad)))
}

func hostnames(nodes []*musterv1.Node) []string { return each(nodes, (*musterv1.Node).GetHostname) }

func TestGatewayChecksEachMessageAlone(t *testing.T) {
	takeTurn(t)
	for _, encoding := range stack.Encodings {
		t.Run(string(encoding), func(t *testing.T) {
			t.Parallel()
			s := stack.Start(t, stack.Config{Encoding: encoding})
			for _, method := range stack.Methods {
				withBackend(t, "bad messages are acked and dead-lettered by "+string(method), func(t *testing.T, backend string) {
					testBadMessages(t, s, method, backend)
				})
				withBackend(t, "free text is cleaned by "+string(method), func(t *testing.T, backend string) {
					s.SendBy(t, method, backend,
						spoiled(t, pod(1, "t", "a", "FAILED", stack.Saying("out\x00of@@memory")), "@@", "\xff "),
						spoiled(t, node(1, "a", "8", label("note", "out\x00of@@memory")), "@@", "\xff "))
					s.Settle(t)
					const clean = "out\ufffdof\ufffd memory"
					expect(t, "the task's message", each(s.Tasks(t, backend), (*musterv1.Task).GetMessage), []string{clean})
					expect(t, "the labels", each(s.Nodes(t, backend), (*musterv1.Node).GetLabels), []map[string]string{{"note": clean}})
				})
			}
			withBackend(t, "4 MiB is stored and a byte more is refused", func(t *testing.T, backend string) {
				largest, after := nodeOfSize(t, "largest", messageLimit), node(1, "after", "8")
				rejections := s.Rejections(t, stack.Stream, backend, largest, nodeOfSize(t, "too-large", messageLimit+1), after)
				if rejections[0] != "" || !strings.Contains(rejections[1], "4 MiB") || rejections[2] != "" {
					t.Errorf("the rejections are %q", rejections)
				}
				s.Settle(t)
				nodes := s.Nodes(t, backend)
				must(t, differ(hostnames(nodes), []string{"after", "largest"}))
				if nodes[1].GetLabels()["padding"] != largest.GetUpdateNode().GetLabelFields()["padding"] {
					t.Error("the long label was not stored whole")
				}
				expect(t, "dead letters", len(s.DeadLetters(t, backend)), 1)
			})
		})
	}
}

func testBadMessages(t *testing.T, s *stack.Stack, method stack.Method, backend string) {
	bad := []struct {
		message *stack.Message
		reason  string
	}{
		{stack.Envelope(1), "no body"},
		{node(1, "", "8"), "hostname is empty"},
		{node(1, "a/b", "8"), "slash"},
		{use(1, "a\nb", "8"), "control character"},
		{spoiled(t, node(1, "a@@", "8"), "@@", "\xff\xfe"), "UTF-8"},
		{node(1, strings.Repeat("n", 254), "8"), "253"},
		{pod(1, "", "a", "RUNNING"), "task_uuid is empty"},
		{pod(1, "t", "a", "Pending"), "Pending"},
		{stack.Raw(1, []byte("\x2a\x7fcut short")), "protobuf"},
	}
	good := reports{node(1, strings.Repeat("n", 253), "8")}
	sent := slices.Clone(good)
	for i, b := range bad {
		good = append(good, node(1, fmt.Sprint("good-", i), "8"))
		sent = append(sent, b.message, good[i+1])
	}
	rejections := s.Rejections(t, method, backend, sent...)
	var reasons []string
	for i, b := range bad {
		reasons = append(reasons, rejections[2*i+1])
		if !strings.Contains(reasons[i], b.reason) {
			t.Errorf("the rejection %q does not mention %q", reasons[i], b.reason)
		}
	}
	// The acks have come, so the letters must be in Kafka already.
	filed := each(s.DeadLetters(t, backend), (*musterv1.DeadLetter).GetReason)
	expect(t, "the dead letters' reasons", slices.Sorted(slices.Values(filed)), slices.Sorted(slices.Values(reasons)))
	expect(t, "accepted messages", len(slices.DeleteFunc(rejections, func(r string) bool { return r != "" })), len(good))
	expectTables(t, s, backend, good...)
}

func TestGatewayAlone(t *testing.T) {
	takeTurn(t)
	const smallLimit = 20_000
	s := stack.New(t, stack.Config{Partitions: 5, Flags: map[stack.Service][]string{stack.Gateway: {"--topic-replication=1"}}})
	_, err := s.Admin.CreateTopic(t.Context(), 1, 1, map[string]*string{"max.message.bytes": new(fmt.Sprint(smallLimit))}, s.TopicName(registry.NodesTopic))
	must(t, err)
	s.Run(t, stack.Gateway)
	written := func(t *testing.T, topic registry.Topic, backend string) (uuids []string) {
		for _, r := range s.Records(t, topic) {
			if report := stack.Decode[*musterv1.Report](t, r); report.GetBackend() == backend {
				uuids = append(uuids, report.GetMessage().GetUuid())
			}
		}
		return uuids
	}

	withBackend(t, "many messages in flight are written and acked in order", func(t *testing.T, backend string) {
		var messages reports
		for i := range 3000 {
			messages = append(messages, use(1, "a", fmt.Sprint(i)))
		}
		s.Send(t, backend, messages...)
		expect(t, "the records", written(t, registry.UsageTopic, backend), each(messages, (*stack.Message).GetUuid))
	})
	withBackend(t, "a message too large for its topic harms no neighbour", func(t *testing.T, backend string) {
		var small reports
		for i := range 40 {
			small = append(small, node(1, fmt.Sprint("n", i), "8"))
		}
		rejections := s.Rejections(t, stack.Stream, backend, slices.Insert(slices.Clone(small), 20, nodeOfSize(t, "large", 5*smallLimit))...)
		for i, rejection := range rejections {
			expect(t, fmt.Sprintf("whether message %d was rejected (%q)", i, rejection), rejection != "", i == 20)
		}
		want := each(small, (*stack.Message).GetUuid)
		expect(t, "the records", slices.Sorted(slices.Values(written(t, registry.NodesTopic, backend))), slices.Sorted(slices.Values(want)))
		letters := s.DeadLetters(t, backend)
		must(t, differ(len(letters), 1))
		if kept := len(letters[0].GetValue()); kept == 0 || kept > smallLimit || letters[0].GetSize() < 5*smallLimit {
			t.Errorf("the dead letter keeps %d of %d bytes", kept, letters[0].GetSize())
		}
	})
	withBackend(t, "keys go to the partitions that Kafka's Java client picks", func(t *testing.T, _ string) {
		s.Send(t, "pinned", each([]string{"n1", "n2", "n3", "n4", "n5", "n6"}, func(host string) *stack.Message { return use(1, host, "1") })...)
		got := map[string]int32{}
		for _, r := range s.Records(t, registry.UsageTopic) {
			if host, ours := strings.CutPrefix(string(r.Key), "pinned/"); ours {
				got[host] = r.Partition
			}
		}
		expect(t, "partitions", got, map[string]int32{"n1": 3, "n2": 2, "n3": 0, "n4": 0, "n5": 0, "n6": 0})
	})
	withBackend(t, "missing topics are made as set, and others left alone", func(t *testing.T, _ string) {
		for topic, partitions := range map[registry.Topic]int{registry.NodesTopic: 1, registry.UsageTopic: 5, registry.TasksTopic: 5, registry.BackendsTopic: 5, registry.DeadLettersTopic: 5} {
			details, err := s.Admin.ListTopics(t.Context(), s.TopicName(topic))
			must(t, err)
			made := details[s.TopicName(topic)].Partitions
			expect(t, "partitions and replicas of "+string(topic), []int{len(made), made.NumReplicas()}, []int{partitions, 1})
		}
	})
	withBackend(t, "topics are not made with fewer replicas than were set", func(t *testing.T, prefix string) {
		gateway := s.Add(t, stack.Gateway, "--topic-prefix="+prefix, "--topic-replication=99")
		stack.Eventually(t, "the gateway logs Kafka's refusal", func() error {
			return differ(strings.Contains(gateway.Log(), "INVALID_REPLICATION_FACTOR"), true)
		})
		if gateway.Ready() == nil {
			t.Error("the gateway says that it is ready")
		}
	})
	withBackend(t, "a call must name its backend", func(t *testing.T, _ string) {
		for _, method := range stack.Methods {
			_, err := s.Deliver(stack.Context(t), method, node(1, "a", "8"))
			expectCode(t, string(method)+" with no name", err, codes.InvalidArgument)
			for _, name := range []string{"", "a/b"} {
				_, err := s.Deliver(stack.As(t, name), method, node(1, "a", "8"))
				expectCode(t, fmt.Sprintf("%s as %q", method, name), err, codes.InvalidArgument)
			}
		}
	})
	withBackend(t, "health and reflection answer", func(t *testing.T, _ string) {
		health, err := healthpb.NewHealthClient(s.Conn).Check(stack.Context(t), &healthpb.HealthCheckRequest{})
		must(t, err)
		expect(t, "health", health.GetStatus(), healthpb.HealthCheckResponse_SERVING)
		stream, err := reflectionpb.NewServerReflectionClient(s.Conn).ServerReflectionInfo(stack.Context(t))
		must(t, err)
		must(t, stream.Send(&reflectionpb.ServerReflectionRequest{
			MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "operator.ListenerService"},
		}))
		answer, err := stream.Recv()
		must(t, err)
		if len(answer.GetFileDescriptorResponse().GetFileDescriptorProto()) == 0 {
			t.Errorf("reflection does not describe the listener: %v", answer)
		}
	})
	withBackend(t, "a stop ends open streams with UNAVAILABLE", func(t *testing.T, backend string) {
		gateway := s.Add(t, stack.Gateway)
		stream, err := stack.NewClient(t, gateway.GRPCAddr, "").Listener.ListenerStream(stack.As(t, backend))
		must(t, err)
		must(t, stream.Send(use(1, "a", "1")))
		_, err = stream.Recv()
		must(t, err)
		gateway.Stop(t)
		_, err = stream.Recv()
		expectCode(t, "the stream", err, codes.Unavailable)
	})
}

func TestInitBackendTiesANameToOneCluster(t *testing.T) {
	takeTurn(t)
	s := stack.New(t, stack.Config{})
	s.Run(t, stack.Gateway)
	register := func(name, uid string) (*operatorpb.InitBackendResponse, error) {
		return s.Listener.InitBackend(stack.Context(t), &operatorpb.InitBackendRequest{InitBody: &operatorpb.InitBody{Name: name, K8SUid: uid}})
	}
	// success=false would end the agent's process.
	_, err := register("east", "uid-0")
	expectCode(t, "InitBackend without node-state", err, codes.Unavailable)

	s.Run(t, stack.NodeState)
	stack.Eventually(t, "the gateway reaches node-state", func() error {
		_, err := register("west", "uid-9")
		return err
	})
	for _, step := range []struct {
		what, name, uid string
		accepted        bool
	}{
		{"a new name", "east", "uid-1", true},
		{"the same cluster", "east", "uid-1", true},
		{"another cluster", "east", "uid-2", false},
		{"the first cluster again", "east", "uid-1", true},
		{"no name", "", "uid-3", false},
	} {
		resp, err := register(step.name, step.uid)
		must(t, err)
		if resp.GetSuccess() != step.accepted || (!step.accepted && resp.GetMessage() == "") {
			t.Errorf("%s got the answer {%v}", step.what, resp)
		}
	}
}

func TestNothingIsAckedWhileKafkaIsAway(t *testing.T) {
	takeTurn(t)
	kafka := servers.NewKafka(t, 1, nil)
	s := stack.Start(t, stack.Config{KafkaBrokers: kafka.Brokers()})
	before, during := node(1, "before", "8"), smallStory()
	s.Send(t, "b", before)
	socket := osmo.Login{Backend: "listened"}.Open(t, "http://"+s.GatewayAddr, "node")
	socket.Deliver(t, osmo.Node("before", "8"))

	kafka.Kill(t)
	socket.Send(t, osmo.Node("during", "8"), osmo.Delete("before"))
	late := s.Add(t, stack.Gateway)
	clients := []*stack.Client{s.Client, stack.NewClient(t, late.GRPCAddr, s.ServerURL)}
	var calls sync.WaitGroup
	for _, c := range clients {
		for _, method := range stack.Methods {
			calls.Go(func() {
				acks, err := c.Deliver(stack.As(t, "b"), method, during...)
				expect(t, "acks by "+string(method), len(acks), 0)
				expectCode(t, string(method), err, codes.Unavailable)
			})
		}
	}
	calls.Wait()
	expectClose(t, socket, websocket.StatusTryAgainLater, "Kafka has not confirmed")
	if s.Process(stack.Gateway).Ready() == nil {
		t.Error("the gateway says that it is ready")
	}

	kafka.Start(t)
	for i, c := range clients {
		stack.Eventually(t, "a resend is acked", func() error {
			_, err := c.Deliver(stack.As(t, "b"), stack.Methods[i], during...)
			return err
		})
	}
	expectTables(t, s, "b", append(during, before)...)
	socket.Connect(t, "http://"+s.GatewayAddr)
	socket.Deliver(t)
	expect(t, "the listener's nodes", gpusInUse(t, s, "listened"), []string{"during /8"})
	expect(t, "dead letters", len(s.Records(t, registry.DeadLettersTopic)), 0)
}
