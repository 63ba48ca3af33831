package rule

import "testing"

func TestFailuresAreClassedByWhatAgentsReallySay(t *testing.T) {
	for _, c := range []struct {
		status, cause, message string
		want                   Failure
	}{
		{"RUNNING", Reported, "", Failure{}},
		{"COMPLETED", Reported, "OOMKilled", Failure{}},
		{"FAILED", Reported, "container main exited with code 1: Error: my child was OOMKilled", Failure{"task", false, true}},
		{"FAILED_CANCELED", Reported, "", Failure{"task", false, false}},
		{"FAILED_EVICTED", Reported, "Failure reason:\n- Exit code 137 due to Task train failed with OOMKilled. ", Failure{"out_of_memory", false, false}},
		{"FAILED_EVICTED", Reported, "container main exited with code 137: OOMKilled", Failure{"out_of_memory", false, false}},
		{"FAILED_EVICTED", Reported, "Pod was evicted: The node was low on resource: memory. Container main was using 9Gi, which exceeds its request of 1Gi. ", Failure{"evicted", true, true}},
		{"FAILED_EVICTED", Reported, "Evicted: Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ", Failure{"evicted", false, false}},
		{"FAILED_PREEMPTED", Reported, "", Failure{"preempted", false, false}},
		{"FAILED_IMAGE_PULL", Reported, "", Failure{"image", false, false}},
		{"FAILED_BACKEND_ERROR", Reported, "Pod disrupted: Eviction API: evicting. ", Failure{"evicted", true, false}},
		{"FAILED_BACKEND_ERROR", Reported, "DeletionByPodGC: PodGC: node no longer exists", Failure{"node_lost", true, false}},
		{"FAILED_BACKEND_ERROR", Reported, "container main cannot start: CreateContainerConfigError: no such secret", Failure{"task", false, false}},
		{"FAILED_BACKEND_ERROR", Reported, "UnexpectedAdmissionError: Allocate failed", Failure{"backend", true, true}},
		{"FAILED_BACKEND_ERROR", NodeNotReady, "", Failure{"node_lost", true, false}},
		{"FAILED_BACKEND_ERROR", BackendRetired, "", Failure{"backend", false, false}},
	} {
		if got := (Outcome{Status: c.status, Cause: c.cause, Message: c.message}).Failure(); got != c.want {
			t.Errorf("%s (%s) %q: got %+v, want %+v", c.status, c.cause, c.message, got, c.want)
		}
	}
}
