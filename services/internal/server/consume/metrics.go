package consume

import (
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/muster/services/internal/storage/kafka"
)

type metrics struct {
	records prometheus.Counter
	gaps    prometheus.Counter
	latency prometheus.Histogram
	lag     *prometheus.GaugeVec
	// oldest is the timestamp, in Unix milliseconds, of the oldest record in hand; zero when idle.
	oldest atomic.Int64
	// activeAt is when the consumer started, or last took or stored records.
	activeAt atomic.Pointer[time.Time]
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	with := promauto.With(registerer)
	m := &metrics{
		records: with.NewCounter(prometheus.CounterOpts{
			Name: "muster_consumer_records_total", Help: "Records read and stored.",
		}),
		gaps: with.NewCounter(prometheus.CounterOpts{
			Name: "muster_consumer_gaps_total", Help: "Times that records were found to be missing from Kafka.",
		}),
		latency: with.NewHistogram(prometheus.HistogramOpts{
			Name: "muster_report_stored_seconds", Help: "Time from a gateway's receipt of a report to its commit.",
			Buckets: []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 60, 600},
		}),
		lag: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "muster_consumer_lag_records", Help: "Records not yet stored, in the partitions of this replica.",
		}, []string{"topic", "partition"}),
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "muster_consumer_lag_seconds", Help: "Age of the oldest record that has been fetched and not yet stored.",
	}, func() float64 {
		if oldest := m.oldest.Load(); oldest != 0 {
			return max(0, time.Since(time.UnixMilli(oldest)).Seconds())
		}
		return 0
	})
	m.activeAt.Store(new(time.Now()))
	return m
}

// setInFlight notes the records that are being stored, or with nil, that none are.
func (m *metrics) setInFlight(records []*kgo.Record) {
	var oldest int64
	for _, r := range records {
		if at := r.Timestamp.UnixMilli(); oldest == 0 || at < oldest {
			oldest = at
		}
	}
	m.oldest.Store(oldest)
	m.activeAt.Store(new(time.Now()))
}

func (m *metrics) observeStored(entries []entry) {
	m.records.Add(float64(len(entries)))
	now := time.Now()
	for _, e := range entries {
		if e.unusable == nil && e.report != nil {
			m.latency.Observe(now.Sub(e.report.Received).Seconds())
		}
	}
}

func (m *metrics) observeLag(cluster *kafka.Cluster, assigned, ends map[partition]int64) {
	for p, end := range ends {
		labels := []string{cluster.Name(p.topic), strconv.Itoa(int(p.index))}
		if next, ours := assigned[p]; ours {
			m.lag.WithLabelValues(labels...).Set(float64(max(0, end-next)))
		} else {
			m.lag.DeleteLabelValues(labels...)
		}
	}
}

func (m *metrics) forgetPartitions() { m.lag.Reset() }
