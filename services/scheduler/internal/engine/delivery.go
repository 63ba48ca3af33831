package engine

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/jobs"
)

const (
	defaultLeases = 100
	defaultBytes  = 1 << 20
	// mostHostBytes is under Linux's limit on one variable.
	mostHostBytes = 100 << 10
)

// answer gives an open request what the executor is owed, if that is anything.
func (e *Engine) answer(x *executor) {
	if x.session == nil {
		// It will be owed them afresh when it registers.
		x.unsent, x.orders = nil, nil
		return
	}
	s, said := x.session, false
	if s.request == nil {
		return
	}
	for _, order := range x.orders {
		e.send(s, &musterv1.ExecuteResponse{Message: &musterv1.ExecuteResponse_Cancellation{Cancellation: order}})
		said = true
	}
	x.orders = nil
	leases, bytes := cmp.Or(max(0, s.request.GetMaxLeases()), defaultLeases), int(cmp.Or(max(0, s.request.GetMaxBytes()), defaultBytes))
	for first := true; len(x.unsent) > 0 && leases > 0; x.unsent = x.unsent[1:] {
		t := x.unsent[0]
		if t.GetLease() != jobs.Offered || t.order != nil {
			continue
		}
		lease := t.leaseMessage()
		if bytes -= proto.Size(lease); bytes < 0 && !first {
			break
		}
		e.send(s, &musterv1.ExecuteResponse{Message: &musterv1.ExecuteResponse_Lease{Lease: lease}})
		t.sent, said, first, leases = true, true, false, leases-1
	}
	if said {
		e.send(s, &musterv1.ExecuteResponse{Message: &musterv1.ExecuteResponse_End{End: &musterv1.End{}}})
		s.request = nil
	}
}

func (t *task) leaseMessage() *musterv1.Lease {
	j, spec := t.job, t.job.spec()
	run := spec.GetRun()
	if run.Env == nil {
		run.Env = map[string]string{}
	}
	run.Env["MUSTER_JOB_ID"], run.Env["MUSTER_ATTEMPT"] = j.ID, strconv.Itoa(int(t.ref().attempt))
	if len(j.tasks) > 1 {
		hosts := make([]string, len(j.tasks))
		for i, replica := range j.tasks {
			hosts[i] = replica.GetHostname()
		}
		run.Env["MUSTER_REPLICA"], run.Env["MUSTER_REPLICAS"], run.Env["MUSTER_FIRST_HOST"] = strconv.Itoa(t.replica), strconv.Itoa(len(hosts)), hosts[0]
		if all := strings.Join(hosts, ","); len(all) <= mostHostBytes {
			run.Env["MUSTER_HOSTS"] = all
		}
	}
	added, _ := j.shape.platformOn(t.node)
	return &musterv1.Lease{
		Attempt: t.ref().proto(), JobId: j.ID, Queue: j.queue.GetName(), JobSet: j.Set, User: j.User, Groups: j.Groups,
		QueuedAt: j.status.GetQueuedAt(), Priority: j.priority, Hostname: t.GetHostname(),
		Run: run, Resources: spec.GetResources(), Devices: t.GetDevices(), Tolerations: slices.Concat(spec.GetTolerations(), added),
	}
}
