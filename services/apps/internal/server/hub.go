package server

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/apps/internal/store"
	"example.com/muster/services/internal/base/loop"
	"example.com/muster/services/internal/storage/database"
)

// rereadEvery bounds how long a restored database can go unnoticed.
const rereadEvery = time.Minute

// A follower is one stream. It holds only the newest state, so a slow one costs nothing.
type follower struct {
	state   atomic.Pointer[musterv1.DesiredState]
	hasMail atomic.Bool
	news    loop.Signal
}

// A hub reads news for all of this replica's streams at once.
type hub struct {
	db      *database.DB
	stirred loop.Signal
	streams prometheus.Gauge
	tick    int64
	readAt  time.Time

	mu        sync.Mutex
	followers map[string][]*follower
	stale     map[string]bool
}

func newHub(db *database.DB, metrics prometheus.Registerer) *hub {
	return &hub{
		db: db, stirred: loop.NewSignal(), followers: map[string][]*follower{}, stale: map[string]bool{},
		streams: promauto.With(metrics).NewGauge(prometheus.GaugeOpts{Name: "muster_apps_followers", Help: "Streams that follow a node's desired state."}),
	}
}

func (h *hub) locked(work func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	work()
}

func (h *hub) join(node string) (f *follower, leave func()) {
	f = &follower{news: loop.NewSignal()}
	h.locked(func() { h.followers[node], h.stale[node] = append(h.followers[node], f), true })
	h.streams.Inc()
	h.stirred.Raise()
	return f, func() {
		h.streams.Dec()
		h.locked(func() {
			if h.followers[node] = slices.DeleteFunc(h.followers[node], func(other *follower) bool { return other == f }); len(h.followers[node]) == 0 {
				delete(h.followers, node)
			}
		})
	}
}

func (h *hub) pass(ctx context.Context) (bool, error) {
	followed := false
	if h.locked(func() { followed = len(h.followers) > 0 }); !followed {
		return false, nil
	}
	nodes, tick, err := store.News(ctx, h.db, h.tick)
	if err != nil {
		return false, err
	}
	h.locked(func() {
		if tick < h.tick || time.Since(h.readAt) > rereadEvery {
			nodes, h.readAt = slices.Collect(maps.Keys(h.followers)), time.Now()
		}
		nodes = slices.DeleteFunc(slices.AppendSeq(nodes, maps.Keys(h.stale)), func(node string) bool { return h.followers[node] == nil })
		h.tick, h.stale = tick, map[string]bool{}
	})
	if err = h.tell(ctx, nodes); err != nil {
		h.readAt = time.Time{}
	}
	return false, err
}

func (h *hub) tell(ctx context.Context, nodes []string) error {
	if len(nodes) == 0 {
		return nil
	}
	states, err := store.Desired(ctx, h.db, nodes)
	if err != nil {
		return err
	}
	withMail, err := store.WithMail(ctx, h.db, nodes)
	h.locked(func() {
		for _, node := range withMail {
			for _, f := range h.followers[node] {
				f.hasMail.Store(true)
			}
		}
		for node, state := range states {
			for _, f := range h.followers[node] {
				f.state.Store(state)
				f.news.Raise()
			}
		}
	})
	return err
}
