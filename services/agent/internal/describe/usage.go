package describe

import (
	"maps"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	operatorpb "example.com/muster/proto/operator"
)

// A Share is what one pod takes of its node. Pods that ask for the same share one copy of it.
type Share struct {
	requests unique.Handle[string]
	// leased is for a task that the scheduler counts by itself.
	task, leased bool
}

// A Load counts a node's pods by their shares. Sums are made afresh from it, so they cannot drift.
type Load map[Share]int64

// requestsOf counts as the scheduler does: a pod being resized takes the greater of its sizes.
func requestsOf(pod *corev1.Pod) map[string]string {
	return quantities(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{
		UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true,
	}))
}

func shareOf(requests map[string]string, task, leased bool) Share {
	return Share{unique.Make(pack(&operatorpb.UpdateNodeUsageBody{UsageFields: requests})), task, leased}
}

// Usage sums a load. It names every resource that the node has, at zero if nothing asks for it.
func (n Node) Usage(load Load) *operatorpb.UpdateNodeUsageBody {
	all := corev1.ResourceList{corev1.ResourcePods: {}}
	for name := range unpack(n.packed, &operatorpb.UpdateNodeBody{}).GetAllocatableFields() {
		all[corev1.ResourceName(name)] = resource.Quantity{}
	}
	others, leased := maps.Clone(all), corev1.ResourceList{}
	for share, pods := range load {
		add := func(name corev1.ResourceName, amount resource.Quantity) {
			amount.Mul(pods)
			all[name] = sum(all[name], amount)
			if share.leased {
				leased[name] = sum(leased[name], amount)
			}
			if share.task {
				amount = resource.Quantity{}
			}
			others[name] = sum(others[name], amount)
		}
		add(corev1.ResourcePods, *resource.NewQuantity(1, resource.DecimalSI))
		for name, amount := range unpack(share.requests.Value(), &operatorpb.UpdateNodeUsageBody{}).GetUsageFields() {
			parsed, _ := resource.ParseQuantity(amount) // A Quantity wrote it.
			add(corev1.ResourceName(name), parsed)
		}
	}
	return &operatorpb.UpdateNodeUsageBody{Hostname: n.Name, UsageFields: quantities(all), NonWorkflowUsageFields: quantities(others), LeasedUsageFields: quantities(leased)}
}

// sum is written in binary units if any term is, so that its text does not depend on their order.
func sum(a, b resource.Quantity) resource.Quantity {
	var total resource.Quantity
	total.Add(a)
	total.Add(b)
	total.Format = resource.DecimalSI
	if a.Format == resource.BinarySI || b.Format == resource.BinarySI {
		total.Format = resource.BinarySI
	}
	return total
}

func quantities(list corev1.ResourceList) map[string]string {
	written := make(map[string]string, len(list))
	for name, amount := range list {
		written[text(string(name))] = amount.String()
	}
	return written
}
