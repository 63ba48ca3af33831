// Package frames translates between the JSON frames of OSMO's listener and the messages of ListenerService.
// It does no I/O. It ignores fields that it does not know, but writes none, as the listener refuses them.
package frames

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/safetext"
)

// maxUUIDBytes keeps an ack well within the 1 MiB that the listener reads.
const maxUUIDBytes = 64 << 10

// A Frame has at most one of Init, Report and IsHeartbeat. With none, it is of no use to Muster.
type Frame struct {
	// UUID is empty if the frame cannot be acked.
	UUID string
	// Init lacks the backend's name, which is in the socket's path.
	Init        *operatorpb.InitBody
	Report      *operatorpb.ListenerMessage
	IsHeartbeat bool
}

type envelope[Body any] struct {
	Type string `json:"type"`
	Body Body   `json:"body"`
	UUID string `json:"uuid"`
}

// Decode reads a frame. Even with an error it gives the uuid, if that can be found: without an ack, the
// frame would hold a place in the listener's window for ever.
func Decode(data []byte) (Frame, error) {
	var e envelope[json.RawMessage]
	err := json.Unmarshal(data, &e)
	frame := Frame{UUID: safetext.Shorten(e.UUID, maxUUIDBytes)}
	if err != nil {
		return frame, fmt.Errorf("the frame is not a JSON object of type, body and uuid: %w", explain(err))
	}
	switch read := reports[e.Type]; {
	case read != nil:
		frame.Report, err = read(e.Body)
	case e.Type == "init":
		frame.Init, err = readInit(e.Body)
	case e.Type == "heartbeat":
		frame.IsHeartbeat = true
	case e.Type == "monitor_pod", e.Type == "pod_conditions":
		// The first is for OSMO's engine, and update_pod has conditions too.
	default:
		return frame, fmt.Errorf("the frame's type %.64q is not one that the listener sends", e.Type)
	}
	if err != nil {
		return Frame{UUID: frame.UUID}, fmt.Errorf("the body of %s is wrong: %w", e.Type, explain(err))
	}
	if frame.Report != nil {
		frame.Report.Uuid = frame.UUID
	}
	return frame, nil
}

// explain leaves Go's types out of an error.
func explain(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s cannot be a JSON %.64s", cmp.Or(wrong.Field, "it"), wrong.Value)
	}
	return err
}

func readBody[Body any](data []byte) (*Body, error) {
	if len(data) == 0 || string(data) == "null" {
		return nil, errors.New("it is missing")
	}
	body := new(Body)
	return body, json.Unmarshal(data, body)
}

func readInit(data []byte) (*operatorpb.InitBody, error) {
	body, err := readBody[struct {
		UID       string `json:"k8s_uid"`
		Namespace string `json:"k8s_namespace"`
		Version   string `json:"version"`
		Prefix    string `json:"node_condition_prefix"`
	}](data)
	if err != nil {
		return nil, err
	}
	return &operatorpb.InitBody{K8SUid: body.UID, K8SNamespace: body.Namespace, Version: body.Version, NodeConditionPrefix: body.Prefix}, nil
}

// Ack is the frame that lets the listener forget a message.
func Ack(uuid string) any { return answer("ack", map[string]string{"uuid": uuid}) }

// ConditionRules is the frame that replaces the listener's rules.
func ConditionRules(rules map[string]string) any {
	return answer("node_conditions", map[string]any{"rules": rules})
}

// Configuration is what the listener reads of its backend's when it starts. It is no frame, but has the same rules.
func Configuration(backend string, rules map[string]string) any {
	return map[string]any{"name": backend, "node_conditions": map[string]any{"rules": rules}}
}

func answer(kind string, body any) any {
	return envelope[any]{Type: kind, Body: body, UUID: rand.Text()}
}
