package rule

import (
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/model/timeline"
)

// describe reads a report in protobuf's text format.
func describe(t *testing.T, text string) Description {
	t.Helper()
	var body operatorpb.UpdateNodeBody
	if err := prototext.Unmarshal([]byte(text), &body); err != nil {
		t.Fatal(err)
	}
	description, err := Describe(&body)
	if err != nil {
		t.Fatal(err)
	}
	return description
}

func TestFactsAreReadFromWhatCloudsAndAutoscalersLeave(t *testing.T) {
	const (
		gke       = `label_fields {key: "cloud.google.com/gke-spot" value: "true"} `
		eks       = `label_fields {key: "eks.amazonaws.com/capacityType" value: "SPOT"} `
		karpenter = `taints {key: "karpenter.sh/disrupted"} `
		shutdown  = `condition_details {type: "Ready" status: "False" message: "node is shutting down"} `
		ready     = `available: true conditions: "Ready" `
	)
	for text, want := range map[string]timeline.Facts{
		ready + gke:     {Available: true},
		gke + shutdown:  {Unready: true, ShuttingDown: true},
		shutdown:        {Unready: true},
		eks + karpenter: {Unready: true, ScalingDown: true},

		ready + gke + `taints {key: "cloud.google.com/impending-node-termination"}`: {Available: true, Reclaimed: true},
		ready + `taints {key: "aws-node-termination-handler/spot-itn"}`:             {Available: true, Reclaimed: true},
		eks + `taints {key: "node.cloudprovider.kubernetes.io/shutdown"}`:           {Unready: true, ShuttingDown: true},

		ready + eks + karpenter:          {Available: true, ScalingDown: true, Reclaimed: true},
		ready + karpenter:                {Available: true, ScalingDown: true},
		`conditions: "Ready"`:            {LooksCordoned: true},
		`conditions: ["Ready", "Xid79"]`: {},

		`conditions: "Ready" condition_details {type: "AcceleratedHardwareReady" status: "False"}`: {},

		ready + `conditions: ["PIDPressure", "DiskPressure"]`: {Available: true, Pressures: "DiskPressure,PIDPressure"},
	} {
		if got := describe(t, text).Facts; got != want {
			t.Errorf("%s: got %+v, want %+v", text, got, want)
		}
	}
}
