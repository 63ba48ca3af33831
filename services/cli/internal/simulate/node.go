package simulate

import (
	"fmt"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/client/sender"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/resources"
)

// rackSize is how many neighbours share a model, and a power supply.
const rackSize = 4

const noSchedule = string(corev1.TaintEffectNoSchedule)

// A size is what a node has, or what a task requests.
type size struct {
	gpus, cores, memoryGi, diskGi int
}

var (
	// reserved is the part of a node's capacity that is not allocatable.
	reserved = size{cores: 1, memoryGi: 8, diskGi: 100}
	// daemons is what each node's own pods request: the share of usage that is not tasks'.
	daemons = size{cores: 2, memoryGi: 4, diskGi: 10}
)

func (r size) plus(o size) size {
	return size{r.gpus + o.gpus, r.cores + o.cores, r.memoryGi + o.memoryGi, r.diskGi + o.diskGi}
}

func (r size) minus(o size) size {
	return size{r.gpus - o.gpus, r.cores - o.cores, r.memoryGi - o.memoryGi, r.diskGi - o.diskGi}
}

func (r size) within(o size) bool {
	return r.gpus <= o.gpus && r.cores <= o.cores && r.memoryGi <= o.memoryGi && r.diskGi <= o.diskGi
}

// fields writes the quantities in the units that OSMO's operator uses.
func (r size) fields() map[string]string {
	return map[string]string{
		resources.NvidiaGPU:        strconv.Itoa(r.gpus),
		resources.CPU:              strconv.Itoa(r.cores),
		resources.Memory:           strconv.Itoa(r.memoryGi<<20) + "Ki",
		resources.EphemeralStorage: strconv.Itoa(r.diskGi<<20) + "Ki",
	}
}

type hardware struct {
	short, product, family     string
	gpuMemoryMi                int
	computeMajor, computeMinor int
	capacity                   size
}

var catalogue = []*hardware{
	{"h100", "NVIDIA-H100-80GB-HBM3", "hopper", 81559, 9, 0, size{8, 192, 2048, 3500}},
	{"h200", "NVIDIA-H200", "hopper", 143771, 9, 0, size{8, 192, 2048, 3500}},
	{"b200", "NVIDIA-B200", "blackwell", 183359, 10, 0, size{8, 224, 2048, 7000}},
	{"a100", "NVIDIA-A100-SXM4-80GB", "ampere", 81920, 8, 0, size{8, 96, 1152, 1800}},
	{"l40s", "NVIDIA-L40S", "ada-lovelace", 46068, 8, 9, size{4, 48, 384, 900}},
}

type health int

const (
	healthy health = iota
	missingGPU
	unreachable
	gone
)

type node struct {
	index    int
	name     string
	hardware *hardware
	health   health
	since    time.Duration // when health last changed
	tasks    []*task
	cordoned bool
}

func (n *node) inService() bool { return n.health == healthy && !n.cordoned }

func (n *node) allocatable() size {
	r := n.hardware.capacity.minus(reserved)
	if n.health == missingGPU {
		r.gpus--
	}
	return r
}

func (n *node) used() size {
	sum := daemons
	for _, t := range n.tasks {
		sum = sum.plus(t.requests)
	}
	return sum
}

func usageReport(n *node) *message {
	return &message{Body: &operatorpb.ListenerMessage_UpdateNodeUsage{UpdateNodeUsage: &operatorpb.UpdateNodeUsageBody{
		Hostname: n.name, UsageFields: n.used().fields(), NonWorkflowUsageFields: daemons.fields(),
	}}}
}

func (c *cluster) nodeReport(n *node) *message {
	since := c.run.start.Add(n.since).UTC().Truncate(time.Second)
	body := &operatorpb.UpdateNodeBody{
		Hostname:          n.name,
		Available:         n.health != unreachable && !n.cordoned,
		AllocatableFields: n.allocatable().fields(),
		CapacityFields:    n.hardware.capacity.fields(),
		LabelFields:       c.labels(n),
		Taints:            []*operatorpb.Taint{{Key: resources.NvidiaGPU, Value: "present", Effect: noSchedule}},
		ConditionDetails:  conditions(n.health),
		ProviderId:        "simulated://" + c.name + "/" + n.name,
	}
	body.AllocatableFields[resources.Pods] = "110"
	body.CapacityFields[resources.Pods] = "110"
	for _, condition := range body.ConditionDetails {
		condition.Since = since.Format(time.RFC3339)
		if condition.Status == "True" {
			body.Conditions = append(body.Conditions, condition.Type)
		}
	}
	if n.cordoned {
		body.Taints = append(body.Taints, &operatorpb.Taint{Key: fleet.CordonTaint, Effect: noSchedule})
	}
	if n.health == unreachable {
		for _, effect := range []string{noSchedule, string(corev1.TaintEffectNoExecute)} {
			body.Taints = append(body.Taints, &operatorpb.Taint{
				Key: corev1.TaintNodeUnreachable, Effect: effect, TimeAdded: sender.Timestamp(since),
			})
		}
	}
	return &message{Body: &operatorpb.ListenerMessage_UpdateNode{UpdateNode: body}}
}

func conditions(h health) []*operatorpb.NodeCondition {
	gpu := &operatorpb.NodeCondition{Type: "GpuUnhealthy", Status: "False", Reason: "GpusAreHealthy", Message: "every GPU answers"}
	if h == missingGPU {
		gpu.Status, gpu.Reason, gpu.Message = "True", "Xid79", fallenOffBus
	}
	kubelet := []*operatorpb.NodeCondition{
		{Type: "MemoryPressure", Status: "False", Reason: "KubeletHasSufficientMemory", Message: "kubelet has sufficient memory available"},
		{Type: "DiskPressure", Status: "False", Reason: "KubeletHasNoDiskPressure", Message: "kubelet has no disk pressure"},
		{Type: "PIDPressure", Status: "False", Reason: "KubeletHasSufficientPID", Message: "kubelet has sufficient PID available"},
		{Type: fleet.ReadyCondition, Status: "True", Reason: "KubeletReady", Message: "kubelet is posting ready status"},
	}
	if h == unreachable {
		for _, condition := range kubelet {
			condition.Status = "Unknown"
			condition.Reason = "NodeStatusUnknown"
			condition.Message = "Kubelet stopped posting node status."
		}
	}
	return append(kubelet, gpu)
}

func (c *cluster) labels(n *node) map[string]string {
	hw := n.hardware
	rack := n.index / rackSize
	return map[string]string{
		corev1.LabelHostname:               n.name,
		"kubernetes.io/arch":               "amd64",
		"kubernetes.io/os":                 "linux",
		"node-role.kubernetes.io/worker":   "",
		"node.kubernetes.io/instance-type": fmt.Sprintf("gpu-%dx-%s", hw.capacity.gpus, hw.short),
		"topology.kubernetes.io/region":    c.region,
		"topology.kubernetes.io/zone":      fmt.Sprintf("%s-%c", c.region, 'a'+rack%3),
		"example.com/rack":                 fmt.Sprintf("rack-%03d", rack),
		"example.com/simulated":            "true",

		"feature.node.kubernetes.io/kernel-version.major": "6",
		"feature.node.kubernetes.io/pci-10de.present":     "true",
		"feature.node.kubernetes.io/pci-15b3.present":     "true",
		"feature.node.kubernetes.io/rdma.capable":         "true",
		"feature.node.kubernetes.io/system-os_release.ID": "ubuntu",

		"nvidia.com/cuda.driver-version.full":  "570.124.06",
		"nvidia.com/cuda.driver-version.major": "570",
		"nvidia.com/cuda.runtime-version.full": "12.8",
		"nvidia.com/gpu.compute.major":         strconv.Itoa(hw.computeMajor),
		"nvidia.com/gpu.compute.minor":         strconv.Itoa(hw.computeMinor),
		"nvidia.com/gpu.count":                 strconv.Itoa(hw.capacity.gpus),
		"nvidia.com/gpu.deploy.dcgm-exporter":  "true",
		"nvidia.com/gpu.deploy.device-plugin":  "true",
		"nvidia.com/gpu.deploy.driver":         "true",
		"nvidia.com/gpu.family":                hw.family,
		"nvidia.com/gpu.memory":                strconv.Itoa(hw.gpuMemoryMi),
		"nvidia.com/gpu.present":               "true",
		resources.GPUModelLabel:                hw.product,
		"nvidia.com/gpu.replicas":              "1",
		"nvidia.com/gpu.sharing-strategy":      "none",
		"nvidia.com/mig.strategy":              "single",
	}
}
