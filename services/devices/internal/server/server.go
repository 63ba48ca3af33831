// Package server wires the subjects of devices to its consumer, its background loops and its one RPC.
package server

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/devices/internal/health"
	"example.com/muster/services/devices/internal/use"
	userule "example.com/muster/services/devices/internal/use/rule"
	"example.com/muster/services/devices/internal/xid"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/server/consume"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/owner"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/views"
	"example.com/muster/services/registry"
)

// gatherFor is long, since readings never stop coming, and are many seconds old already.
const gatherFor = 500 * time.Millisecond

// Settings are the flags of devices.
type Settings struct {
	owner.Settings
	xidTable          string
	keep, rollUpEvery time.Duration
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	s.Settings.Bind(flags)
	s.BindRepublish(flags)
	s.GatherFor = gatherFor
	flags.StringVar(&s.xidTable, "xid-table", "", "YAML file that changes or adds to the built-in table of XIDs")
	settings.Duration(flags, &s.keep, "keep-history", 400*settings.Day, "how long history is kept")
	settings.Duration(flags, &s.rollUpEvery, "roll-up-every", time.Minute,
		"how often the history of GPUs is rolled up, and changes of pool are noticed")
}

// Run runs until ctx ends.
func (s *Settings) Run(ctx context.Context, env *service.Env) error {
	table, err := xid.Load(s.xidTable)
	if err != nil {
		return fmt.Errorf("%s: %w", settings.Name("xid-table"), err)
	}
	o, err := owner.New(env, s.Settings)
	if err != nil {
		return err
	}
	writer := health.Writer{XIDs: table}
	history := use.History{NodeState: musterv1.NewTimelineServiceClient(env.Peers[registry.NodeState]), Keep: s.keep}
	rpcs := env.NewGRPCServer(env.PeerGuard())
	musterv1.RegisterGPUServiceServer(rpcs, &handlers{db: env.DB})

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return env.ServeGRPC(ctx, rpcs) })
	o.Run(ctx, Apply(writer),
		o.ChoreLoop(owner.Chore{Name: "follow pools", Period: s.rollUpEvery, Step: history.FollowPools}),
		o.ChoreLoop(owner.Chore{Name: "roll up", Period: s.rollUpEvery, Step: history.RollUp}),
		o.RepublishLoop(writer.Republish),
		o.PruneLoop(Sweeps(s.keep)...))
	return group.Wait()
}

// Sweeps say what is pruned, in an order that frees rows for the later ones.
func Sweeps(keep time.Duration) []owner.Sweep {
	return slices.Concat(health.Sweeps(keep), use.Sweeps(keep))
}

// Apply returns the consumer's function. Use is written first, since a fault names those who held its GPU.
func Apply(writer health.Writer) consume.ApplyFunc {
	return func(ctx context.Context, tx *outbox.Tx, batch consume.Batch) error {
		reports := slices.DeleteFunc(slices.Clone(batch.Reports), func(r report.Report) bool { return r.Gap != nil })
		if len(reports) < len(batch.Reports) {
			// device-changes has lost records. This comes before any lock, since a chore's step takes its own row first.
			if err := owner.StartChore(ctx, tx, tx.Schema, owner.Republish); err != nil {
				return err
			}
		}
		// Most node-changes only describe a node, which its own report has done already.
		changes := slices.DeleteFunc(slices.Clone(batch.NodeChanges), func(c fleet.NodeChange) bool {
			return c.Kind == fleet.Changed && c.Removal == nil && len(c.Episodes) == 0 && c.EpisodesSince.IsZero()
		})
		named := map[fleet.NodeKey]bool{}
		for _, r := range reports {
			named[use.NodeOf(r)] = true
			if body := r.Message.GetUpdateNodeGpus(); body != nil {
				userule.Clean(body)
			}
		}
		for _, change := range changes {
			named[change.NodeKey] = true
		}
		if len(named) == 0 {
			return nil
		}
		keys := slices.SortedFunc(maps.Keys(named), fleet.NodeKey.Compare)
		if err := tx.Lock(ctx, xslices.Map(keys, fleet.NodeKey.String)); err != nil {
			return err
		}
		if err := use.Apply(ctx, tx, keys, reports, changes); err != nil {
			return err
		}
		return writer.Update(ctx, tx, keys, func(nodes map[fleet.NodeKey]*health.Node) {
			for _, r := range reports {
				if body := r.Message.GetUpdateNodeGpus(); body != nil {
					nodes[use.NodeOf(r)].ReportGPUs(userule.WindowStart(r), r.Time, body.GetGpus())
				} else {
					nodes[use.NodeOf(r)].ReportNode(r.Time, r.Message.GetUpdateNode())
				}
			}
			for _, change := range changes {
				nodes[change.NodeKey].Change(change)
			}
		})
	}
}

// handlers answers task-failure, whose webhooks tell of unused GPUs. api answers everyone else.
type handlers struct {
	musterv1.UnimplementedGPUServiceServer
	db database.Querier
}

func (h *handlers) ListUnusedGPUs(ctx context.Context, req *musterv1.ListUnusedGPUsRequest) (*musterv1.ListUnusedGPUsResponse, error) {
	question, err := views.UnusedQuestionOf(req)
	if err != nil {
		return nil, err
	}
	answer, err := question.Ask(ctx, h.db)
	return answer, service.Unavailable(err)
}
