package simulate

import (
	"slices"
	"time"
)

const fallenOffBus = "GPU has fallen off the bus"

// startFailures plans this backend's failures. The backends take turns, so that the whole fleet
// has one per interval although their models share nothing.
func (c *cluster) startFailures() {
	interval := c.cfg.FailureInterval
	if interval == 0 {
		return
	}
	// No run lasts ten years; the cap keeps the products from overflowing.
	turns := func(n int) time.Duration {
		return time.Duration(min(float64(interval)*float64(n), float64(10*maxPeriod)))
	}
	var takeTurn func()
	takeTurn = func() {
		c.after(c.around(interval/3), c.fail)
		c.after(turns(c.cfg.Backends), takeTurn)
	}
	if c.index == min(1, c.cfg.Backends-1) {
		c.after(c.cfg.FirstFailure+2*time.Second, c.upgrade)
	}
	if c.index == 0 {
		c.after(c.cfg.FirstFailure, func() { c.remove(c.busiest()) })
		c.after(c.cfg.FirstFailure+turns(c.cfg.Backends), takeTurn)
		return
	}
	c.after(c.cfg.FirstFailure+turns(c.index), takeTurn)
}

func (c *cluster) busiest() *node {
	runningOn := func(n *node) (count int) {
		for _, t := range n.tasks {
			if t.started {
				count++
			}
		}
		return count
	}
	return slices.MaxFunc(c.nodes, func(a, b *node) int { return runningOn(a) - runningOn(b) })
}

func (c *cluster) fail() {
	n := c.victim()
	if n == nil {
		return
	}
	switch roll := c.rng.Float64(); {
	case roll < 0.60:
		c.remove(n)
	case roll < 0.76:
		c.loseContact(n)
	case roll < 0.92:
		c.loseGPU(n)
	default:
		c.loseRack(n)
	}
}

// victim picks a healthy node, or nil if it finds none.
func (c *cluster) victim() *node {
	if flaky := pick(c.rng, c.flaky); c.rng.Float64() < 0.35 && flaky.inService() {
		return flaky
	}
	for range placementProbes {
		if n := pick(c.rng, c.nodes); n.inService() {
			return n
		}
	}
	return nil
}

// remove deletes a node and says nothing of its tasks: it is for Muster to fail them.
func (c *cluster) remove(n *node) {
	last := c.nodeReport(n)
	last.GetUpdateNode().Delete = true
	c.emit(last)
	for _, t := range n.tasks {
		t.over = true
		c.retry(t)
	}
	n.health = gone
	n.tasks = nil
	c.after(c.around(c.cfg.RepairTime), func() {
		c.setHealth(n, healthy)
		c.emit(usageReport(n))
	})
}

// loseContact silences a node, which then either recovers with its tasks or is deleted.
func (c *cluster) loseContact(n *node) {
	c.setHealth(n, unreachable)
	c.after(c.around(c.cfg.RepairTime), func() {
		if c.rng.IntN(2) == 0 {
			c.remove(n)
			return
		}
		c.setHealth(n, healthy)
	})
}

// loseGPU takes one device away, and with it the task that was using it, if any.
func (c *cluster) loseGPU(n *node) {
	device := c.rng.IntN(n.hardware.capacity.gpus)
	for _, t := range n.tasks {
		device -= t.requests.gpus
		if device < 0 {
			c.finish(t, gpuLost)
			c.retry(t)
			break
		}
	}
	c.setHealth(n, missingGPU)
	c.after(c.around(c.cfg.RepairTime), func() { c.setHealth(n, healthy) })
}

func (c *cluster) loseRack(member *node) {
	first := member.index / rackSize * rackSize
	for _, n := range c.nodes[first:min(first+rackSize, len(c.nodes))] {
		if n.inService() {
			c.remove(n)
		}
	}
}

// upgrade takes a node through planned work: cordon, evict, reboot, uncordon. Then it plans the next.
func (c *cluster) upgrade() {
	c.after(c.around(min(10*c.cfg.FailureInterval, maxPeriod)), c.upgrade)
	n := pick(c.rng, c.nodes)
	if !n.inService() {
		return
	}
	n.cordoned = true
	c.emit(c.nodeReport(n))
	c.after(2*time.Second, func() {
		for _, t := range slices.Clone(n.tasks) {
			c.finish(t, drained)
			c.retry(t)
		}
		c.setHealth(n, unreachable)
		c.after(c.around(c.cfg.RepairTime/4), func() {
			n.cordoned = false
			c.setHealth(n, healthy)
		})
	})
}

func (c *cluster) setHealth(n *node, h health) {
	n.health = h
	n.since = c.now
	c.emit(c.nodeReport(n))
}
