package loop_test

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/services/internal/base/health"
	"example.com/muster/services/internal/base/loop"
)

// passesOf runs a loop on a fake clock while a script runs, and returns the seconds at which its passes began.
func passesOf(t *testing.T, l loop.Loop, script func(wake func())) (seconds []float64) {
	synctest.Test(t, func(t *testing.T) {
		began, pass := time.Now(), l.Pass
		l.Wake = loop.NewSignal()
		l.Pass = func(ctx context.Context) (bool, error) {
			seconds = append(seconds, time.Since(began).Seconds())
			if pass == nil {
				return false, nil
			}
			return pass(ctx)
		}
		go l.Run(t.Context(), slog.New(slog.DiscardHandler), new(health.Registry))
		synctest.Wait()
		script(l.Wake.Raise)
		synctest.Wait()
	})
	return seconds
}

func expect(t *testing.T, got []float64, want ...float64) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("the passes began at %v, want %v", got, want)
	}
}

func TestALoopWithNoIntervalWaitsUntilItIsWoken(t *testing.T) {
	expect(t, passesOf(t, loop.Loop{Pace: time.Second}, func(wake func()) {
		time.Sleep(time.Hour)
		wake()
	}), 0, 3600)
}

func TestAPacedLoopServesManyWakeUpsWithOnePassAndMissesNone(t *testing.T) {
	expect(t, passesOf(t, loop.Loop{Pace: time.Second}, func(wake func()) {
		for range 70 {
			time.Sleep(30 * time.Millisecond)
			wake()
		}
		time.Sleep(time.Minute)
	}), 0, 1, 2, 3)
}

func TestAWakeUpDuringAPassLeadsToAnother(t *testing.T) {
	slow := func(context.Context) (bool, error) {
		time.Sleep(5 * time.Second)
		return false, nil
	}
	expect(t, passesOf(t, loop.Loop{Pace: time.Second, Pass: slow}, func(wake func()) {
		wake()
		time.Sleep(time.Minute)
	}), 0, 5)
}

func TestABacklogIsNotPaced(t *testing.T) {
	left := 3
	backlog := func(context.Context) (bool, error) {
		left--
		return left > 0, nil
	}
	expect(t, passesOf(t, loop.Loop{Pace: time.Second, Pass: backlog}, func(func()) {}), 0, 0, 0)
}

func TestAnIdleLoopWaitsLonger(t *testing.T) {
	var idle atomic.Bool
	l := loop.Loop{Interval: 2 * time.Second, Idle: idle.Load, IdleInterval: 10 * time.Second}
	expect(t, passesOf(t, l, func(wake func()) {
		time.Sleep(time.Second)
		idle.Store(true)
		time.Sleep(14 * time.Second)
		idle.Store(false)
		wake()
		time.Sleep(3 * time.Second)
	}), 0, 2, 12, 15, 17)
}
