package tracker

import (
	"context"
	"sync"
	"time"
	"unique"

	"k8s.io/apimachinery/pkg/util/sets"

	"example.com/muster/services/agent/internal/describe"
	"example.com/muster/services/internal/base/retry"
)

const (
	ownerReaders = 8
	// ownerTries outlasts a lease, so that an outage of the API server does not settle on a wrong owner.
	ownerTries = 30
	ownerPause = time.Second
	ownerPoll  = 50 * time.Millisecond
)

type ownerHandle = unique.Handle[describe.Owner]

// A TopOwnerFunc follows a chain of owners. With an error it returns the last one that it knows.
type TopOwnerFunc func(context.Context, describe.Owner) (describe.Owner, error)

// ResolveOwners finds each owner's top, once, until ctx ends. A task is not reported before its own is known.
func (t *Tracker) ResolveOwners(ctx context.Context, topOf TopOwnerFunc) {
	var readers sync.WaitGroup
	defer readers.Wait()
	asked := make(chan ownerHandle)
	defer close(asked)
	for range ownerReaders {
		readers.Go(func() {
			for owner := range asked {
				t.resolve(ctx, owner, topOf)
			}
		})
	}
	for retry.Sleep(ctx, ownerPoll) == nil {
		t.mu.Lock()
		unasked := t.unaskedOwners
		t.unaskedOwners = nil
		t.mu.Unlock()
		for _, owner := range unasked {
			asked <- owner
		}
	}
}

func (t *Tracker) resolve(ctx context.Context, owner ownerHandle, topOf TopOwnerFunc) {
	top, err := topOf(ctx, owner.Value())
	for try := 1; err != nil && try < ownerTries && retry.Sleep(ctx, ownerPause) == nil; try++ {
		top, err = topOf(ctx, owner.Value())
	}
	if err != nil && ctx.Err() == nil {
		t.log.Warn("cannot read a pod's owner, so it counts as the top one", "kind", top.Kind, "name", top.Name, "error", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil && ctx.Err() != nil {
		t.unaskedOwners = append(t.unaskedOwners, owner)
	} else if t.owners[owner] == nil {
		t.owners[owner] = &top
	}
}

func (t *Tracker) askOwnerLocked(owner ownerHandle) {
	if _, asked := t.owners[owner]; !asked && owner != (ownerHandle{}) {
		t.owners[owner] = nil
		t.unaskedOwners = append(t.unaskedOwners, owner)
	}
}

func (t *Tracker) topOwnerLocked(of *task) (top describe.Owner, known bool) {
	if found := t.owners[of.owner]; found != nil {
		return *found, true
	}
	return describe.Owner{}, of.owner == ownerHandle{}
}

func (t *Tracker) pruneOwnersLocked(tasks []*task) {
	used := sets.New[ownerHandle]()
	for _, one := range tasks {
		used.Insert(one.owner)
	}
	for owner := range t.owners {
		if !used.Has(owner) {
			delete(t.owners, owner)
		}
	}
}
