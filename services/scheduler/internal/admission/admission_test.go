package admission

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	musterv1 "example.com/muster/proto/muster/v1"
)

func readYAML(t *testing.T, text string, into proto.Message) {
	t.Helper()
	encoded, err := yaml.YAMLToJSON([]byte(text))
	if err == nil {
		err = protojson.Unmarshal(encoded, into)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestAQueuesPolicyDecidesWhatAPodMayBe(t *testing.T) {
	const (
		plain      = "containers: [{name: c, image: i}]"
		withGPUs   = "containers: [{name: c, image: i, resources: {limits: {nvidia.com/gpu: 4}}}]"
		privileged = "containers: [{name: c, image: i, securityContext: {privileged: true}}]"
	)
	for _, c := range []struct{ job, policy, want string }{
		{"run: {image: i, command: [echo, $(HOME)]}\nresources: {nvidia.com/gpu: '2'}", "", `"$$(HOME)"`},
		{"run: {image: i}\nresources: {nvidia.com/gpu: '2', cpu: '1'}", "", `"limits":{"nvidia.com/gpu":"2"}`},
		{"run: {image: i}", "security: restricted", `"runAsNonRoot":true`},
		{"run: {pod: {" + withGPUs + "}}", "", "4 GPUs in muster-jobs"},
		{"run: {pod: {" + withGPUs + "}}\nresources: {cpu: '1'}", "", "resources: the pod has resources of its own"},
		{"run: {image: i, namespace: kube-system}", "namespaces: [a, b]", "run.namespace: queue q allows only a, b"},
		{"run: {pod: {" + privileged + "}}", "", "allows only baseline pods: privileged"},
		{"run: {pod: {" + privileged + "}}", "security: privileged, namespaces: [a]", "GPUs in a"},
		{"run: {pod: {" + plain + ", volumes: [{name: v, hostPath: {path: /}}]}}", "", "hostPath"},
		{"run: {pod: {" + plain + "}}", "security: restricted", "allowPrivilegeEscalation"},
		{"run: {pod: {" + plain + ", serviceAccount: admin}}", "service_accounts: [trainer]", `does not allow "admin"`},
		{"run: {pod: {" + plain + ", priorityClassName: system-node-critical}}", "", "needs a privileged queue"},
		{"run: {pod: {" + plain + ", nodeName: n1}}", "security: privileged", "leave out nodeName"},
	} {
		var (
			spec  = &musterv1.JobSpec{}
			queue = &musterv1.Queue{}
			got   string
		)
		readYAML(t, c.job, spec)
		readYAML(t, "name: q\npods: {"+c.policy+"}", queue)
		if err := Admit(spec, queue); err != nil {
			got = err.Error()
		} else {
			pod, _ := spec.GetRun().GetPod().MarshalJSON()
			gpus := spec.GetResources()["nvidia.com/gpu"]
			got = strings.ReplaceAll(string(pod), " ", "") + gpus + " GPUs in " + spec.GetRun().GetNamespace()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s\nunder {%s} gave %s\nwant %s", c.job, c.policy, got, c.want)
		}
	}
}
