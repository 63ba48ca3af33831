package leader

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/services/internal/base/health"
	"example.com/muster/services/internal/server/ownertest"
)

// follow gives an idle term one follower. Use it on a fake clock.
func follow(t *testing.T, fetch func(context.Context) error) *Term {
	term := &Term{}
	term.setIdle(true)
	go term.Follow("fetch", fetch).Run(t.Context(), slog.New(slog.DiscardHandler), new(health.Registry))
	time.Sleep(followIdleEvery / 2)
	return term
}

func TestAnIdleTermFetchesForRequestsAndABusyOneEverySecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fetches atomic.Int64
		term := follow(t, func(context.Context) error {
			fetches.Add(1)
			return nil
		})
		ownertest.Expect(t, "the fetches while idle", 1, fetches.Load())
		term.Refresh(t.Context())
		term.Refresh(t.Context())
		ownertest.Expect(t, "the fetches after two requests at once", 2, fetches.Load())
		term.setIdle(false)
		time.Sleep(3 * followEvery)
		synctest.Wait()
		ownertest.Expect(t, "the fetches once it is busy", 6, fetches.Load())
	})
}

func TestOnlyOneRequestWaitsForAServiceThatIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		term := follow(t, func(context.Context) error { return errors.New("down") })
		began := time.Now()
		for range 3 {
			term.Refresh(t.Context())
		}
		ownertest.Expect(t, "the wait", refreshTimeout, time.Since(began))
	})
}
