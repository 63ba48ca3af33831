package frames

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/report"
)

func frameOf(kind, body string) []byte {
	return fmt.Appendf(nil, `{"type": %q, "body": %s, "uuid": "u"}`, kind, body)
}

var translations = []struct{ kind, body, want string }{
	{
		"resource",
		`{"hostname": "n", "available": true, "conditions": ["Ready"], "processed_fields": {}, "allocatable_fields": {"cpu": "95"},
			"label_fields": {"empty": ""}, "from_a_later_release": 1, "taints": [
			{"effect": "NoSchedule", "key": "a", "time_added": null, "value": null},
			{"effect": "NoExecute", "key": "b", "time_added": "2026-01-01T10:00:00Z", "value": "v"}]}`,
		`update_node {hostname: "n" available: true conditions: "Ready" allocatable_fields {key: "cpu" value: "95"} label_fields {key: "empty"}
			taints {key: "a" effect: "NoSchedule"} taints {key: "b" value: "v" effect: "NoExecute" time_added: "2026-01-01T10:00:00Z"}}`,
	},
	{"delete_resource", `{"resource": "n"}`, `update_node {hostname: "n" delete: true}`},
	{
		"resource_usage", `{"hostname": "n", "usage_fields": {"cpu": "3"}, "non_workflow_usage_fields": {"cpu": "1"}}`,
		`update_node_usage {hostname: "n" usage_fields {key: "cpu" value: "3"} non_workflow_usage_fields {key: "cpu" value: "1"}}`,
	},
	{"node_hash", `{"node_hashes": ["a", "-", "b"]}`, `node_inventory {hostnames: ["a", "b"]}`},
	{
		"update_pod",
		`{"workflow_uuid": "w", "task_uuid": "t", "retry_id": 2, "container": "c", "node": null, "pod_ip": null, "message": "",
			"status": "SCHEDULING", "exit_code": null, "backend": "other", "conditions": [
			{"reason": "Unschedulable", "message": "full", "timestamp": "2026-01-01T10:00:00Z", "status": "False", "type": "PodScheduled"}]}`,
		`update_pod {workflow_uuid: "w" task_uuid: "t" retry_id: 2 container: "c" status: "SCHEDULING" exit_code: -1
			conditions {reason: "Unschedulable" message: "full" timestamp: "2026-01-01T10:00:00Z" type: "PodScheduled"}}`,
	},
	{
		// OSMO 6.0 has booleans for statuses.
		"update_pod",
		`{"task_uuid": "t", "node": "n", "pod_ip": "10.0.0.1", "message": "m", "status": "COMPLETED", "exit_code": 0, "conditions": [
			{"reason": null, "message": null, "timestamp": "2026-01-01T10:00:00+00:00", "status": true, "type": "PodScheduled"}]}`,
		`update_pod {task_uuid: "t" node: "n" pod_ip: "10.0.0.1" message: "m" status: "COMPLETED" placed_at: "2026-01-01T10:00:00+00:00"
			conditions {timestamp: "2026-01-01T10:00:00+00:00" status: true type: "PodScheduled"}}`,
	},
	{
		"pod_event", `{"pod_name": "p", "reason": "Pulled", "timestamp": "2026-01-01T10:00:00.5", "message": "m"}`,
		`pod_event {pod_name: "p" reason: "Pulled" timestamp: "2026-01-01T10:00:00.5" message: "m"}`,
	},
	{"logging", `{"type": 10, "text": "t", "workflow_uuid": "w"}`, `logging {type: DEBUG text: "t" workflow_uuid: "w"}`},
	{"logging", `{"type": 20, "text": "t", "workflow_uuid": null}`, `logging {type: INFO text: "t"}`},
	{"logging", `{"type": 30}`, `logging {type: WARNING}`},
	{"logging", `{"type": 40}`, `logging {type: EXCEPTION}`},
}

func expectFrame(t *testing.T, data []byte, want Frame) {
	t.Helper()
	got, err := Decode(data)
	if diff := cmp.Diff(want, got, protocmp.Transform()); err != nil || diff != "" {
		t.Errorf("%s: %v (-want +got)\n%s", data, err, diff)
	}
}

func TestReportsAreTranslated(t *testing.T) {
	for _, c := range translations {
		want := &message{}
		if err := prototext.Unmarshal([]byte(`uuid: "u" `+c.want), want); err != nil {
			t.Fatal(err)
		}
		expectFrame(t, frameOf(c.kind, c.body), Frame{UUID: "u", Report: want})
	}
}

func TestOtherFrames(t *testing.T) {
	expectFrame(t, frameOf("init", `{"k8s_uid": "id", "k8s_namespace": "ns", "version": "6.3.1", "node_condition_prefix": "p/"}`),
		Frame{UUID: "u", Init: &operatorpb.InitBody{K8SUid: "id", K8SNamespace: "ns", Version: "6.3.1", NodeConditionPrefix: "p/"}})
	expectFrame(t, frameOf("heartbeat", `{"time": "2026-01-01T10:00:00"}`), Frame{UUID: "u", IsHeartbeat: true})
	expectFrame(t, frameOf("monitor_pod", `{}`), Frame{UUID: "u"})
	expectFrame(t, frameOf("pod_conditions", `{}`), Frame{UUID: "u"})
}

var badFrames = []struct{ frame, uuid, reason string }{
	{`not JSON`, "", "not a JSON object"},
	{`[]`, "", "it cannot be a JSON array"},
	{`{"type": 1, "uuid": "u"}`, "u", "type cannot be a JSON number"},
	{`{"type": "node_hash", "uuid": "u"}`, "u", "the body of node_hash is wrong: it is missing"},
	{string(frameOf("node_hash", `null`)), "u", "it is missing"},
	{string(frameOf("task_list", `{}`)), "u", `type "task_list"`},
	{string(frameOf("resource", `{"hostname": "n", "label_fields": {"a": 1}}`)), "u", "label_fields"},
	{string(frameOf("update_pod", `{"retry_id": 4294967296}`)), "u", "retry_id cannot be a JSON number 4294967296"},
	{string(frameOf("resource", `{"hostname": "-"}`)), "u", "kubernetes.io/hostname"},
	{string(frameOf("resource_usage", `{"hostname": "-"}`)), "u", "kubernetes.io/hostname"},
	{string(frameOf("delete_resource", `{"resource": "-"}`)), "u", "kubernetes.io/hostname"},
}

func TestABadFrameGivesItsUUIDAndTheCause(t *testing.T) {
	for _, c := range badFrames {
		got, err := Decode([]byte(c.frame))
		if err == nil || !strings.Contains(err.Error(), c.reason) || got != (Frame{UUID: c.uuid}) {
			t.Errorf("%s gave %+v and %v, want the uuid %q and %q", c.frame, got, err, c.uuid, c.reason)
		}
	}
}

func TestAPodsReasonTellsCausesApart(t *testing.T) {
	disrupted := func(status, reason, message string) []condition {
		return []condition{{Type: "DisruptionTarget", Status: status, Reason: reason, Message: message}}
	}
	const exits = "Failure reason:\n- Exit code 137 due to Task main failure. "
	for _, c := range []struct {
		pod  updatePod
		want string
	}{
		{updatePod{Status: report.FailedEvicted, Message: exits}, report.OOMKilled},
		{updatePod{Status: report.FailedEvicted, Message: "Pod p error message: The node was low on memory.\n" + exits}, ""},
		{updatePod{Status: report.Failed, Message: exits}, ""},
		{updatePod{Status: report.Failed, Message: "Pod p error message: Pod was rejected: too few GPUs\n"}, report.Refused},
		{updatePod{Status: report.Failed, Message: "Pod p error message: Pod was active on the node longer than its deadline\n" + exits}, report.DeadlineExceeded},
		{updatePod{Status: report.FailedBackendError, Conditions: disrupted("True", "EvictionByEvictionAPI", "")}, report.EvictedByAPI},
		{updatePod{Status: report.FailedBackendError, Conditions: disrupted("True", "DeletionByPodGC", "")}, report.NodeGone},
		{updatePod{Status: report.FailedBackendError, Conditions: disrupted("True", "TerminationByKubelet", "imminent node shutdown")}, report.NodeShutdown},
		{updatePod{Status: report.FailedBackendError, Conditions: disrupted("False", "DeletionByPodGC", "")}, ""},
		// The message says whether the pod's own limit was to blame.
		{updatePod{Status: report.FailedEvicted, Conditions: disrupted("True", "TerminationByKubelet", "")}, ""},
	} {
		if got := c.pod.reason(); got != c.want {
			t.Errorf("%+v has the reason %q, want %q", c.pod, got, c.want)
		}
	}
}

func TestAPodsTimesComeFromItsConditions(t *testing.T) {
	const created, initialized, later = "2026-01-01T10:00:00Z", "2026-01-01T10:01:00Z", "2026-01-01T10:05:00Z"
	for _, c := range []struct{ status, isInitialized, isReady, readyAt, started, finished string }{
		{report.Initializing, "False", "False", created, "", ""},
		{report.Running, "True", "True", later, later, ""},
		{report.Running, "True", "False", created, initialized, ""},
		{report.Completed, "True", "False", later, initialized, later},
		{report.Failed, "True", "False", later, initialized, later},
		{report.FailedImagePull, "True", "False", created, "", ""},
		{report.Failed, "False", "False", later, "", ""},
		{report.FailedPreempted, "True", "True", later, "", ""},
	} {
		started, finished := updatePod{Status: c.status, Conditions: []condition{
			{Type: "Initialized", Status: c.isInitialized, Timestamp: initialized},
			{Type: "ContainersReady", Status: c.isReady, Timestamp: c.readyAt},
		}}.ownTimes()
		if started != c.started || finished != c.finished {
			t.Errorf("%+v: started %q and finished %q", c, started, finished)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range translations {
		f.Add(frameOf(c.kind, c.body))
	}
	for _, c := range badFrames {
		f.Add([]byte(c.frame))
	}
	f.Add(frameOf("init", `{"k8s_uid": "\ud800"}`))
	f.Add(frameOf("update_pod", `{"conditions": [null, {"status": {}}], "message": "`+"\xff"+`\u0000"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		frame, err := Decode(data)
		if err != nil && frame != (Frame{UUID: frame.UUID}) {
			t.Errorf("%+v came with the error %v", frame, err)
		}
		for _, m := range []proto.Message{frame.Report, frame.Init} {
			if _, err := proto.Marshal(m); err != nil {
				t.Errorf("%v cannot be encoded: %v", m, err)
			}
		}
		if frame.Report != nil && (frame.Report.GetBody() == nil || frame.Report.GetUuid() != frame.UUID) {
			t.Errorf("the report %v lacks a body or the uuid %q", frame.Report, frame.UUID)
		}
		var ack envelope[map[string]string]
		encoded, err := json.Marshal(Ack(frame.UUID))
		if err != nil || json.Unmarshal(encoded, &ack) != nil || ack.Body["uuid"] != frame.UUID || len(encoded) > 1<<20 {
			t.Errorf("the ack of %q is %s: %v", frame.UUID, encoded, err)
		}
	})
}
