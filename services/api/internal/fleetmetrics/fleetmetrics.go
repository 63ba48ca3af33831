// Package fleetmetrics exports the state of the fleet to Prometheus, from the owners' views. Its
// series are by backend, never by node or task.
package fleetmetrics

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/storage/database"
)

const (
	cacheFor    = 5 * time.Second
	readTimeout = 5 * time.Second
	maxBackends = 1000
	unavailable = "unavailable"
)

var (
	states = []string{"available", "cordoned", unavailable, "stale"}

	readable = describe("muster_fleet_readable", "Whether the fleet's state could be read. If not, its other metrics are left out.")
	online   = describe("muster_backend_online", "Whether the backend's agent is being heard.", "backend")
	held     = describe("muster_backend_inventory_held", "Whether an inventory is waiting for a person's decision.", "backend")
	flagged  = describe("muster_flagged_nodes", "Nodes that keep dropping out, or fail several workflows.", "backend")
	nodes    = describe("muster_nodes", "Nodes that exist.", "backend", "state")
	gpus     = describe("muster_gpus", "Whole GPUs, by their node's state. One that is installed but not allocatable is unavailable.", "backend", "state")
	webhooks = describe("muster_webhook_deliveries", "Messages that are being retried, or have failed for good in the last day.", "state")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// A Collector reads the views at most once in a few seconds, however many scrape it.
type Collector struct {
	DB  database.Querier
	Log *slog.Logger

	mu     sync.Mutex
	readAt time.Time
	cached samples
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{readable, online, held, flagged, nodes, gpus, webhooks} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.readAt) > cacheFor {
		ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
		defer cancel()
		fresh, err := read(ctx, c.DB)
		if err != nil {
			c.Log.Warn("cannot read the fleet's metrics", "error", err)
		}
		fresh.add(readable, truth(err == nil))
		c.cached, c.readAt = fresh, time.Now()
	}
	for _, metric := range c.cached {
		out <- metric
	}
}

type samples []prometheus.Metric

func (s *samples) add(desc *prometheus.Desc, value float64, labels ...string) {
	*s = append(*s, prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...))
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func read(ctx context.Context, q database.Querier) (s samples, err error) {
	backends, err := database.Collect[struct {
		Name         string
		Online, Held bool
		Flagged      float64
	}](ctx, q, `
		SELECT name, online, held_inventory_at IS NOT NULL, (SELECT count(*) FROM taskfailure.v1_flagged_nodes WHERE backend = b.name)
		FROM nodestate.v1_backends b WHERE retired_at IS NULL ORDER BY name LIMIT $1`, maxBackends)
	if err != nil {
		return nil, err
	}
	nodesIn, gpusIn, err := countByState(ctx, q)
	if err != nil {
		return nil, err
	}
	for _, b := range backends {
		s.add(online, truth(b.Online), b.Name)
		s.add(held, truth(b.Held), b.Name)
		s.add(flagged, b.Flagged, b.Name)
		for _, state := range states {
			s.add(nodes, nodesIn[place{b.Name, state}], b.Name, state)
			s.add(gpus, gpusIn[place{b.Name, state}], b.Name, state)
		}
	}
	var retrying, failed float64
	if err := q.QueryRow(ctx, `SELECT coalesce(sum(retrying), 0), coalesce(sum(failed), 0) FROM taskfailure.v1_webhooks`).Scan(&retrying, &failed); err != nil {
		return nil, err
	}
	s.add(webhooks, retrying, "retrying")
	s.add(webhooks, failed, "failed")
	return s, nil
}

type place struct{ backend, state string }

// countByState groups by the quantities as they were written, of which a fleet has only a few.
func countByState(ctx context.Context, q database.Querier) (nodesIn, gpusIn map[place]float64, err error) {
	nodesIn, gpusIn = map[place]float64{}, map[place]float64{}
	var (
		at                    place
		allocatable, capacity []string
		count                 float64
	)
	return nodesIn, gpusIn, database.Each(ctx, q, `
		SELECT backend, state,
			ARRAY[coalesce(allocatable ->> 'nvidia.com/gpu', '0'), coalesce(allocatable ->> 'amd.com/gpu', '0')],
			ARRAY[coalesce(capacity ->> 'nvidia.com/gpu', '0'), coalesce(capacity ->> 'amd.com/gpu', '0')], count(*)
		FROM nodestate.v1_nodes WHERE present GROUP BY 1, 2, 3, 4`,
		nil, []any{&at.backend, &at.state, &allocatable, &capacity, &count}, func() error {
			nodesIn[at] += count
			for i := range allocatable {
				usable, ok := resources.Parse(allocatable[i])
				if !ok {
					continue
				}
				gpusIn[at] += count * usable.AsApproximateFloat64()
				if installed, ok := resources.Parse(capacity[i]); ok {
					gpusIn[place{at.backend, unavailable}] += count * max(0, installed.AsApproximateFloat64()-usable.AsApproximateFloat64())
				}
			}
			return nil
		})
}
