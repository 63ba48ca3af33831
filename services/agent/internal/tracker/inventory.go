package tracker

import (
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/agent/internal/describe"
	"example.com/muster/services/internal/client/sender"
)

const (
	// partBytes keeps a part, even as JSON, within the 1 MB that Kafka takes by default.
	partBytes = 256 << 10
	// entryFraming is the most that protobuf adds to an entry's name.
	entryFraming = 20
)

func nodeInventory(names []string) []*operatorpb.ListenerMessage {
	return inParts(names, func(name string) int { return len(name) },
		func(names []string, part *operatorpb.InventoryPart) *operatorpb.ListenerMessage {
			body := &operatorpb.NodeInventoryBody{Hostnames: names, Vouched: true, Part: part}
			return &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_NodeInventory{NodeInventory: body}}
		})
}

func taskInventory(attempts []describe.Attempt) []*operatorpb.ListenerMessage {
	return inParts(attempts, func(a describe.Attempt) int { return len(a.TaskUUID) },
		func(attempts []describe.Attempt, part *operatorpb.InventoryPart) *operatorpb.ListenerMessage {
			body := &operatorpb.TaskInventoryBody{Part: part}
			for _, a := range attempts {
				body.Attempts = append(body.Attempts, a.Ref())
			}
			return &operatorpb.ListenerMessage{Body: &operatorpb.ListenerMessage_TaskInventory{TaskInventory: body}}
		})
}

// inParts splits entries by their bytes. No entries make one empty part.
func inParts[T any](
	entries []T, size func(T) int, message func([]T, *operatorpb.InventoryPart) *operatorpb.ListenerMessage,
) []*operatorpb.ListenerMessage {
	var (
		groups       [][]T
		first, bytes int
	)
	for i, entry := range entries {
		entryBytes := size(entry) + entryFraming
		if bytes+entryBytes > partBytes {
			groups = append(groups, entries[first:i])
			first = i
			bytes = 0
		}
		bytes += entryBytes
	}
	groups = append(groups, entries[first:])

	id := sender.NewUUID()
	parts := make([]*operatorpb.ListenerMessage, len(groups))
	for i, group := range groups {
		parts[i] = message(group, &operatorpb.InventoryPart{InventoryId: id, Number: int32(i + 1), Count: int32(len(groups))})
	}
	return parts
}
