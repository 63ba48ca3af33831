package server

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"example.com/muster/services/scheduler/internal/engine"
)

type metrics struct {
	leading                                    prometheus.Gauge
	leases, endings                            *prometheus.CounterVec
	waits                                      *prometheus.HistogramVec
	jobs, used, share, executors, executorLoad *prometheus.GaugeVec
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	with := promauto.With(registerer)
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return with.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &metrics{
		leading: with.NewGauge(prometheus.GaugeOpts{Name: "muster_scheduler_leading", Help: "1 in the replica that leads."}),
		leases:  counter("muster_scheduler_leases_total", "Leases granted.", "queue", "backend"),
		endings: counter("muster_scheduler_attempts_total", "Attempts that have ended.", "queue", "cause"),
		waits: with.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "muster_queue_wait_seconds",
			Help:    "Time from being queued to a lease.",
			Buckets: []float64{.01, .1, 1, 10, 60, 600, 3600, 6 * 3600, 24 * 3600},
		}, []string{"queue"}),
		jobs:      gauge("muster_queue_jobs", "Unfinished jobs, queued or active.", "queue", "state"),
		used:      gauge("muster_queue_used", "What a queue's leases hold, in cores, bytes or devices.", "queue", "resource"),
		share:     gauge("muster_queue_dominant_share", "The largest part that a queue holds of any one resource.", "queue"),
		executors: gauge("muster_executors", "Executors in each state.", "backend", "state"),
		executorLoad: gauge("muster_executor_tasks",
			"Leases that an executor holds. One that holds none is left out.", "backend", "executor"),
	}
}

func (m *metrics) count(c engine.Changes) {
	for _, lease := range c.Leases {
		m.leases.WithLabelValues(lease.Queue, lease.Backend).Inc()
		m.waits.WithLabelValues(lease.Queue).Observe(lease.Waited.Seconds())
	}
	for _, ending := range c.Endings {
		m.endings.WithLabelValues(ending.Queue, ending.Cause).Inc()
	}
}

func (m *metrics) clear() {
	for _, gauges := range []*prometheus.GaugeVec{m.jobs, m.used, m.share, m.executors, m.executorLoad} {
		gauges.Reset()
	}
}

func (m *metrics) setLeading(leading bool) {
	m.clear()
	if leading {
		m.leading.Set(1)
	} else {
		m.leading.Set(0)
	}
}

func (m *metrics) measure(e *engine.Engine) error {
	queues := e.Queues()
	executors := e.Executors()
	m.clear()
	for _, q := range queues {
		name := q.GetQueue().GetName()
		m.jobs.WithLabelValues(name, "queued").Set(float64(q.GetQueued()))
		m.jobs.WithLabelValues(name, "active").Set(float64(q.GetActive()))
		m.share.WithLabelValues(name).Set(q.GetDominantShare())
		for resource, used := range q.GetUsed() {
			m.used.WithLabelValues(name, resource).Set(used)
		}
	}
	for _, x := range executors {
		m.executors.WithLabelValues(x.GetBackend(), x.GetState()).Inc()
		if x.GetTasks() > 0 {
			m.executorLoad.WithLabelValues(x.GetBackend(), x.GetName()).Set(float64(x.GetTasks()))
		}
	}
	return nil
}
