package stack

import (
	"crypto/rand"
	"encoding/hex"
	"time"

	operatorpb "example.com/muster/proto/operator"
)

// A Message is what agents send.
type Message = operatorpb.ListenerMessage

// GPU is the resource that the builders fill in.
const GPU = "nvidia.com/gpu"

var epoch = time.Now().UTC().Add(-time.Hour).Truncate(time.Second)

// At is the time of a story's given second. Second 0 was an hour before the tests began.
func At(second int) time.Time { return epoch.Add(time.Duration(second) * time.Second) }

// Envelope is a message with no body, dated as OSMO's operator dates them.
func Envelope(second int) *Message {
	var uuid [16]byte
	rand.Read(uuid[:])
	return &Message{Uuid: hex.EncodeToString(uuid[:]), Timestamp: At(second).Format("2006-01-02T15:04:05.999999")}
}

// Node reports a healthy node.
func Node(second int, hostname, gpus string, edits ...func(*operatorpb.UpdateNodeBody)) *Message {
	body := &operatorpb.UpdateNodeBody{
		Hostname: hostname, Available: true, Conditions: []string{"Ready"}, AllocatableFields: map[string]string{GPU: gpus},
	}
	for _, edit := range edits {
		edit(body)
	}
	m := Envelope(second)
	m.Body = &operatorpb.ListenerMessage_UpdateNode{UpdateNode: body}
	return m
}

// Label is an edit for Node.
func Label(name, value string) func(*operatorpb.UpdateNodeBody) {
	return func(node *operatorpb.UpdateNodeBody) {
		if node.LabelFields == nil {
			node.LabelFields = map[string]string{}
		}
		node.LabelFields[name] = value
	}
}

// Delete reports a node's deletion. As from a real agent, the rest of the body still looks healthy.
func Delete(second int, hostname string) *Message {
	return Node(second, hostname, "8", func(node *operatorpb.UpdateNodeBody) { node.Delete = true })
}

// Use reports what a node's pods request.
func Use(second int, hostname, gpus string) *Message {
	m := Envelope(second)
	m.Body = &operatorpb.ListenerMessage_UpdateNodeUsage{UpdateNodeUsage: &operatorpb.UpdateNodeUsageBody{
		Hostname: hostname, UsageFields: map[string]string{GPU: gpus}, NonWorkflowUsageFields: map[string]string{GPU: "0"},
	}}
	return m
}

// Pod reports the first attempt at a task, with no exit code.
func Pod(second int, task, node, status string, edits ...func(*operatorpb.UpdatePodBody)) *Message {
	body := &operatorpb.UpdatePodBody{WorkflowUuid: "workflow", TaskUuid: task, Node: node, Status: status, ExitCode: -1}
	for _, edit := range edits {
		edit(body)
	}
	m := Envelope(second)
	m.Body = &operatorpb.ListenerMessage_UpdatePod{UpdatePod: body}
	return m
}

// Exit is an edit for Pod.
func Exit(code int32) func(*operatorpb.UpdatePodBody) {
	return func(pod *operatorpb.UpdatePodBody) { pod.ExitCode = code }
}

// Retry is an edit for Pod.
func Retry(id int32) func(*operatorpb.UpdatePodBody) {
	return func(pod *operatorpb.UpdatePodBody) { pod.RetryId = id }
}

// Saying is an edit for Pod.
func Saying(message string) func(*operatorpb.UpdatePodBody) {
	return func(pod *operatorpb.UpdatePodBody) { pod.Message = message }
}

// Raw is a message whose envelope is followed on the wire by bytes that need not be valid.
func Raw(second int, wire []byte) *Message {
	m := Envelope(second)
	m.ProtoReflect().SetUnknown(wire)
	return m
}
