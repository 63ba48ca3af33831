package kubeapi

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"example.com/muster/services/internal/base/retry"
)

// The periods of Kubernetes' own controllers. A leader stops reporting well before another agent may take over.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	renewEvery    = 2 * time.Second
)

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// LeaseName is muster-agent-BACKEND. If that is not a valid name, it is made one, and a hash is
// added so that two backends never share a lease.
func LeaseName(backend string) string {
	const prefix, longest = "muster-agent-", 200
	if len(validation.IsDNS1123Subdomain(prefix+backend)) == 0 {
		return prefix + backend
	}
	name := notInNames.ReplaceAllString(prefix+strings.ToLower(backend), "-")
	sum := sha256.Sum256([]byte(backend))
	return fmt.Sprintf("%s-%x", strings.TrimRight(name[:min(len(name), longest)], "-"), sum[:4])
}

// An Election chooses one of a backend's agents, through a Lease. Unlike client-go's, it tells a
// lease that lapsed from one that another agent took, and does not link the whole clientset.
type Election struct {
	Client                    *Client
	Log                       *slog.Logger
	Namespace, Name, Identity string
	// OnOtherLeader is called, outside any term, on finding that this agent is not the last to have led.
	OnOtherLeader func()

	validUntil atomic.Pointer[time.Time]
	// A lease expires by this agent's clock, counted from when it was last seen to change.
	seenVersion string
	seenAt      time.Time
}

// Rights lists what the election needs. RBAC cannot limit create to a name.
func (e *Election) Rights() (rights []Right) {
	for _, verb := range []string{"get", "update", "create"} {
		right := Right{Verb: verb, Group: coordinationv1.GroupName, Resource: "leases", Namespace: e.Namespace}
		if verb != "create" {
			right.Name = e.Name
		}
		rights = append(rights, right)
	}
	return rights
}

// Leading says whether no other agent can be leading now.
func (e *Election) Leading() bool {
	until := e.validUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// Run calls lead for each term that this agent wins, until ctx ends. Then it frees the lease.
func (e *Election) Run(ctx context.Context, lead func(context.Context)) {
	var endTerm func()
	stepDown := func() {
		e.validUntil.Store(nil)
		if endTerm != nil {
			endTerm()
			endTerm = nil
			e.Log.Info("no longer leading")
		}
	}
	for {
		err := e.claim(ctx, func() {
			stepDown()
			e.OnOtherLeader()
		})
		if err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			e.Log.Warn("cannot claim the lease; will retry", "lease", e.Namespace+"/"+e.Name, "error", err)
		}
		if !e.Leading() {
			stepDown()
		} else if endTerm == nil {
			e.Log.Info("leading", "lease", e.Namespace+"/"+e.Name)
			endTerm = startTerm(ctx, lead)
		}
		if retry.Sleep(ctx, renewEvery) != nil {
			break
		}
	}
	stepDown()
	if err := e.release(context.WithoutCancel(ctx)); err != nil {
		e.Log.Info("left the lease to expire", "error", err)
	}
}

func startTerm(ctx context.Context, work func(context.Context)) (end func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

// claim takes or renews the lease, if it can.
func (e *Election) claim(ctx context.Context, onOtherLeader func()) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	began := time.Now()
	lease, err := e.read(ctx)
	if apierrors.IsNotFound(err) {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: e.Name}}
	} else if err != nil {
		return err
	}
	if lease.ResourceVersion != e.seenVersion {
		e.seenVersion = lease.ResourceVersion
		e.seenAt = time.Now()
	}
	now := metav1.NewMicroTime(began)
	if holder := ptr.Deref(lease.Spec.HolderIdentity, ""); holder != e.Identity {
		onOtherLeader()
		if holder != "" && time.Since(e.seenAt) < leaseDuration {
			return nil
		}
		lease.Spec.HolderIdentity = &e.Identity
		lease.Spec.AcquireTime = &now
		lease.Spec.LeaseTransitions = new(ptr.Deref(lease.Spec.LeaseTransitions, -1) + 1)
	}
	lease.Spec.RenewTime = &now
	lease.Spec.LeaseDurationSeconds = new(int32(leaseDuration / time.Second))
	if err := e.write(ctx, lease); err != nil {
		return err
	}
	e.validUntil.Store(new(began.Add(renewDeadline)))
	return nil
}

func (e *Election) release(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	lease, err := e.read(ctx)
	if err != nil || ptr.Deref(lease.Spec.HolderIdentity, "") != e.Identity {
		return err
	}
	lease.Spec.HolderIdentity = nil
	return e.write(ctx, lease)
}

func (e *Election) read(ctx context.Context) (*coordinationv1.Lease, error) {
	var lease coordinationv1.Lease
	err := e.Client.coordination.Get().Namespace(e.Namespace).Resource("leases").Name(e.Name).Do(ctx).Into(&lease)
	return &lease, err
}

// write fails if the lease has changed since it was read.
func (e *Election) write(ctx context.Context, lease *coordinationv1.Lease) error {
	request := e.Client.coordination.Post()
	if lease.ResourceVersion != "" {
		request = e.Client.coordination.Put().Name(e.Name)
	}
	return request.Namespace(e.Namespace).Resource("leases").Body(lease).Do(ctx).Error()
}
