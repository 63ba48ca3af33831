package stack

import (
	"time"

	operatorpb "example.com/muster/proto/operator"
)

// Inventory lists a backend's nodes as OSMO's operator does: whole, and not vouched for.
func Inventory(second int, hostnames ...string) *Message {
	m := Envelope(second)
	m.Body = &operatorpb.ListenerMessage_NodeInventory{NodeInventory: &operatorpb.NodeInventoryBody{Hostnames: hostnames}}
	return m
}

// TaskInventory lists the first attempts at tasks.
func TaskInventory(second int, tasks ...string) *Message {
	body := &operatorpb.TaskInventoryBody{}
	for _, task := range tasks {
		body.Attempts = append(body.Attempts, &operatorpb.AttemptRef{TaskUuid: task})
	}
	m := Envelope(second)
	m.Body = &operatorpb.ListenerMessage_TaskInventory{TaskInventory: body}
	return m
}

// NotReady is an edit for Node: it has stopped answering.
func NotReady(node *operatorpb.UpdateNodeBody) { node.Available, node.Conditions = false, nil }

// Cordoned is an edit for Node: it is well, but takes no new work.
func Cordoned(node *operatorpb.UpdateNodeBody) { node.Available = false }

// Dated gives a message another time.
func Dated(at time.Time, m *Message) *Message {
	m.Timestamp = at.UTC().Format(time.RFC3339Nano)
	return m
}
