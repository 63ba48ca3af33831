package engine

import (
	"cmp"
	"maps"
	"slices"

	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/jobs"
)

// These keep a round short, so that executors and people are heard between rounds.
const (
	leasesPerRound   = 2000
	searchesPerRound = 20
)

// A contender is a queue during a round.
type contender struct {
	*queue
	// open holds the lines that may yet get something, the first last.
	open       []*line
	guaranteed bool
	share      float64
}

func (c *contender) first() *line { return c.open[len(c.open)-1] }

func (e *Engine) weigh(c *contender) {
	c.guaranteed, c.share = c.guarantees(c.first().shape, nil), e.dominantShare(c.queue)/cmp.Or(c.GetWeight(), 1)
}

// fairOrder puts queues within their guarantees first, and then the one with the least for its weight.
func fairOrder(a, b *contender) int {
	if a.guaranteed != b.guaranteed {
		if a.guaranteed {
			return -1
		}
		return 1
	}
	return cmp.Or(cmp.Compare(a.share, b.share), cmp.Compare(a.first().jobs[0].Sequence, b.first().jobs[0].Sequence))
}

// Schedule runs a round, if anything has changed since the last. It says whether another is due at once.
func (e *Engine) Schedule() (more bool) {
	for e.delayed.Len() > 0 && !e.delayed.jobs[0].status.GetNotBefore().AsTime().After(e.Now) {
		j := e.delayed.jobs[0]
		j.leaveHeap()
		e.enqueue(j)
	}
	if !e.stirred {
		return false
	}
	e.placeClaimants()
	contenders, waiting := e.contenders()
	e.stirred, e.reconsider, e.gained = false, false, map[*node]bool{}

	for leases, searches := 0, 0; len(contenders) > 0; {
		if leases >= leasesPerRound || searches >= searchesPerRound {
			e.stirred = true
			break
		}
		c := slices.MinFunc(contenders, fairOrder)
		l := c.first()
		j := l.jobs[0]
		c.open = c.open[:len(c.open)-1]
		switch {
		case c.exceeds(c.limit, l.shape, nil) != "":
			// The limit is looked at again in every round.
			l = nil
		case e.place(j):
			leases += j.shape.replicas
			noteOvertaking(c, waiting)
		case !e.makeRoom(j, l, &searches):
			l.blocked, l = true, nil
		}
		if l != nil && l.Len() > 0 {
			i, _ := slices.BinarySearchFunc(c.open, l, func(a, b *line) int { return b.compare(a) })
			c.open = slices.Insert(c.open, i, l)
		}
		if len(c.open) > 0 {
			e.weigh(c)
		} else {
			contenders = slices.DeleteFunc(contenders, func(other *contender) bool { return other == c })
		}
	}
	return e.stirred
}

// contenders returns the queues that have a line worth trying, and those that have any line at all.
func (e *Engine) contenders() (open, waiting []*contender) {
	for _, q := range e.queues {
		c := &contender{queue: q}
		for key, l := range q.lines {
			if l.Len() == 0 {
				delete(q.lines, key)
				continue
			}
			if l.blocked = l.blocked && !e.reconsider && !e.mayHaveGained(l); !l.blocked {
				c.open = append(c.open, l)
			}
		}
		if len(q.lines) > 0 {
			c.share, waiting = e.dominantShare(q)/cmp.Or(q.GetWeight(), 1), append(waiting, c)
		}
		if len(c.open) > 0 {
			slices.SortFunc(c.open, func(a, b *line) int { return b.compare(a) })
			e.weigh(c)
			open = append(open, c)
		}
	}
	return open, waiting
}

func (e *Engine) mayHaveGained(l *line) bool {
	if l.shape.hostname != "" {
		return e.gained[e.named(l.shape)]
	}
	for n := range e.gained {
		if n.indexed && n.fits(l.shape, nil) && l.shape.bars(n) == "" {
			return true
		}
	}
	return false
}

func (e *Engine) named(s *shape) *node {
	return e.nodes[fleet.NodeKey{Backend: s.backend, Hostname: s.hostname}]
}

func noteOvertaking(winner *contender, waiting []*contender) {
	for _, c := range waiting {
		if c.share <= winner.share {
			c.overtaken++
		}
	}
}

// unfit says why a node cannot be used for a job, whatever room it has. It is empty if it can.
func (j *job) unfit(n *node) string {
	if reason := cmp.Or(j.shape.bars(n), n.closed(j.shape.service)); reason != "" {
		return reason
	}
	return n.executor().refuses(j.shape, j.priority)
}

// wasReturnedBy says whether the node has given one of the job's leases back.
func (j *job) wasReturnedBy(n *node) bool {
	for _, a := range j.status.GetAttempts() {
		for _, t := range a.GetTasks() {
			if t.GetStatus() == jobs.Returned && t.GetHostname() == n.Hostname && t.GetBackend() == n.Backend {
				return true
			}
		}
	}
	return false
}

// place leases all of a job's replicas, or none.
func (e *Engine) place(j *job) bool {
	if j.shape.replicas > 1 {
		return e.placeGang(j)
	}
	n, devices := e.choose(j, func(n *node) bool { return n.executor().busy() == "" })
	if n == nil {
		return false
	}
	e.withdraw(j)
	e.begin(j)
	e.lease(j, n, devices)
	return true
}

// choose takes a node that the job would rather avoid only if there is no other.
func (e *Engine) choose(j *job, allowed func(*node) bool) (*node, []int32) {
	s := j.shape
	if s.hostname != "" {
		if n := e.named(s); n != nil && j.unfit(n) == "" && allowed(n) && n.fits(s, nil) {
			return n, n.host.Room.Devices(s.Size, 0)
		}
		return nil, nil
	}
	for choosy := e.softNodes > 0 || j.status.GetReturns() > 0; ; choosy = false {
		host, devices := e.index.Choose(&s.Kind, func(n *node) bool {
			return allowed(n) && n.executor().refuses(s, j.priority) == "" && n.lacks(s, nil) == "" &&
				(!choosy || (!s.wouldRatherAvoid(n) && !j.wasReturnedBy(n)))
		})
		if host != nil {
			return host.Node, devices
		} else if !choosy {
			return nil, nil
		}
	}
}

// placeGang first counts, so that nothing is leased unless all can be. It takes the backend with
// the least to spare, and leaves the roomier ones for larger gangs.
func (e *Engine) placeGang(j *job) bool {
	var (
		home  *backend
		slots map[*node]int
		least int
	)
	for _, name := range slices.Sorted(maps.Keys(e.backends)) {
		if cmp.Or(j.shape.backend, name) != name {
			continue
		}
		found, count, spare := map[*node]int{}, 0, map[*executor]int{}
		for _, n := range e.backends[name].nodes {
			if !n.host.Room.Fits(j.shape.Size) || j.unfit(n) != "" || n.executor().busy() != "" {
				continue
			}
			x := n.executor()
			if _, seen := spare[x]; !seen {
				spare[x] = x.spare()
			}
			found[n] = n.slots(j.shape, nil)
			usable := min(found[n], spare[x])
			count, spare[x] = count+usable, spare[x]-usable
		}
		if count >= j.shape.replicas && (home == nil || count < least) {
			home, slots, least = e.backends[name], found, count
		}
	}
	if home == nil {
		return false
	}
	e.withdraw(j)
	e.begin(j)
	allowed := func(n *node) bool { return slots[n] > 0 && n.executor().spare() > 0 }
	for range j.shape.replicas {
		n, devices := e.choose(j, allowed)
		for other := range slots {
			// A gang must be whole, though a worker leaves the index when it has been offered many
			// leases, and a claim to part of a GPU moves between devices as they fill.
			if n != nil {
				break
			} else if allowed(other) {
				n, devices = other, other.unclaimed(nil).Devices(j.shape.Size, 0)
			}
		}
		slots[n]--
		e.lease(j, n, devices)
	}
	return true
}
