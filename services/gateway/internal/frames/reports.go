package frames

import (
	"errors"
	"slices"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/xslices"
)

type message = operatorpb.ListenerMessage

// reports reads the body of each type of frame that goes to a topic.
var reports = map[string]func([]byte) (*message, error){
	"resource":        reading(resource.message),
	"delete_resource": reading(deleteResource.message),
	"resource_usage":  reading(resourceUsage.message),
	"node_hash":       reading(nodeHash.message),
	"update_pod":      reading(updatePod.message),
	"pod_event":       reading(podEvent.message),
	"logging":         reading(logging.message),
}

func reading[Body any](translate func(Body) (*message, error)) func([]byte) (*message, error) {
	return func(data []byte) (*message, error) {
		body, err := readBody[Body](data)
		if err != nil {
			return nil, err
		}
		return translate(*body)
	}
}

// unlabelled is what the listener calls every node that lacks the label. They would all pass for one.
const unlabelled = "-"

func checkHostname(hostname string) error {
	if hostname == unlabelled {
		return errors.New("the node has no kubernetes.io/hostname label, which the listener names nodes by")
	}
	return nil
}

type resource struct {
	Hostname    string            `json:"hostname"`
	Available   bool              `json:"available"`
	Conditions  []string          `json:"conditions"`
	Allocatable map[string]string `json:"allocatable_fields"`
	Labels      map[string]string `json:"label_fields"`
	Taints      []taint           `json:"taints"`
}

type taint struct {
	Key       string `json:"key"`
	Value     string `json:"value"`
	Effect    string `json:"effect"`
	TimeAdded string `json:"time_added"`
}

func (b resource) message() (*message, error) {
	return &message{Body: &operatorpb.ListenerMessage_UpdateNode{UpdateNode: &operatorpb.UpdateNodeBody{
		Hostname:          b.Hostname,
		Available:         b.Available,
		Conditions:        b.Conditions,
		AllocatableFields: b.Allocatable,
		LabelFields:       b.Labels,
		Taints: xslices.Map(b.Taints, func(t taint) *operatorpb.Taint {
			return &operatorpb.Taint{Key: t.Key, Value: t.Value, Effect: t.Effect, TimeAdded: t.TimeAdded}
		}),
	}}}, checkHostname(b.Hostname)
}

type deleteResource struct {
	Hostname string `json:"resource"`
}

func (b deleteResource) message() (*message, error) {
	node := &operatorpb.UpdateNodeBody{Hostname: b.Hostname, Delete: true}
	return &message{Body: &operatorpb.ListenerMessage_UpdateNode{UpdateNode: node}}, checkHostname(b.Hostname)
}

type resourceUsage struct {
	Hostname    string            `json:"hostname"`
	Usage       map[string]string `json:"usage_fields"`
	NonWorkflow map[string]string `json:"non_workflow_usage_fields"`
}

func (b resourceUsage) message() (*message, error) {
	usage := &operatorpb.UpdateNodeUsageBody{Hostname: b.Hostname, UsageFields: b.Usage, NonWorkflowUsageFields: b.NonWorkflow}
	return &message{Body: &operatorpb.ListenerMessage_UpdateNodeUsage{UpdateNodeUsage: usage}}, checkHostname(b.Hostname)
}

// A nodeHash holds names, despite its own.
type nodeHash struct {
	Hostnames []string `json:"node_hashes"`
}

func (b nodeHash) message() (*message, error) {
	inventory := &operatorpb.NodeInventoryBody{Hostnames: slices.DeleteFunc(b.Hostnames, func(h string) bool { return h == unlabelled })}
	return &message{Body: &operatorpb.ListenerMessage_NodeInventory{NodeInventory: inventory}}, nil
}

type podEvent struct {
	PodName   string `json:"pod_name"`
	Reason    string `json:"reason"`
	Message   string `json:"message"`
	Timestamp string `json:"timestamp"`
}

func (b podEvent) message() (*message, error) {
	event := &operatorpb.PodEventBody{PodName: b.PodName, Reason: b.Reason, Message: b.Message, Timestamp: b.Timestamp}
	return &message{Body: &operatorpb.ListenerMessage_PodEvent{PodEvent: event}}, nil
}

type logging struct {
	Level    int    `json:"type"`
	Text     string `json:"text"`
	Workflow string `json:"workflow_uuid"`
}

// logLevels is by the numbers of Python's logging module. Any other is INFO.
var logLevels = map[int]operatorpb.LoggingType{
	10: operatorpb.LoggingType_DEBUG,
	30: operatorpb.LoggingType_WARNING,
	40: operatorpb.LoggingType_EXCEPTION,
}

func (b logging) message() (*message, error) {
	line := &operatorpb.LoggingBody{Type: logLevels[b.Level], Text: b.Text, WorkflowUuid: b.Workflow}
	return &message{Body: &operatorpb.ListenerMessage_Logging{Logging: line}}, nil
}
