package inspect

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/muster/services/registry"
)

// A Tail says which records to show.
type Tail struct {
	Topics []registry.Topic
	// Empty filters match everything.
	Backend, Node string
	Kinds         []string

	// Since is where to start; zero means the oldest record. OnlyNew starts after the newest instead.
	Since   time.Time
	OnlyNew bool
	// Follow waits for more at the end.
	Follow bool
	// Started, if set, is called once the starting offsets are fixed.
	Started func()
}

func (t Tail) matches(e Entry) bool {
	return (t.Backend == "" || t.Backend == e.Backend) && (t.Node == "" || t.Node == e.Node) &&
		(len(t.Kinds) == 0 || slices.Contains(t.Kinds, e.Kind))
}

// Tail visits the matching records: each partition's in order, and all roughly by time.
func (in *Inspector) Tail(ctx context.Context, t Tail, visit func(Entry) error) error {
	topics := in.cluster.Names(t.Topics...)
	spans, err := in.spans(ctx, t.Since, topics...)
	if err != nil {
		return err
	}
	if t.OnlyNew {
		for p, s := range spans {
			spans[p] = span{s.end, s.end}
		}
	}
	if t.Started != nil {
		t.Started()
	}
	show := func(r *kgo.Record) error {
		if e := decode(in.cluster.Topic(r.Topic), r); t.matches(e) {
			return visit(e)
		}
		return nil
	}
	if t.Follow {
		return in.follow(ctx, topics, spans, show)
	}
	return in.read(ctx, spans, show)
}
