package sender

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/client/sender/sendertest"
	"example.com/muster/services/internal/model/report"
)

type message = operatorpb.ListenerMessage

func start(t testing.TB, gateway *sendertest.Gateway, opts Options) *Sender {
	t.Helper()
	s, err := New(t.Context(), gateway.Dial(t), "east", opts)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func failing(code codes.Code) *sendertest.Gateway {
	return &sendertest.Gateway{OnMessage: func(context.Context, *message) (string, error) {
		return "", status.Error(code, "the cause")
	}}
}

func TestBrokenStreamsLoseAndReorderNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen atomic.Int32
		faults := []codes.Code{codes.Unavailable, codes.Internal, codes.Unknown, codes.ResourceExhausted}
		gateway := &sendertest.Gateway{OnMessage: func(_ context.Context, msg *message) (string, error) {
			if n := int(seen.Add(1)); n%37 == 0 {
				return "", status.Error(faults[n%len(faults)], "passing")
			}
			if msg.GetUuid() == "7" {
				return "unlucky", nil
			}
			return "", nil
		}}
		var want, acked, stored []string
		s := start(t, gateway, Options{Window: 10, OnAck: func(msg *message, rejection string) {
			acked = append(acked, msg.GetUuid()+rejection)
		}})
		for i := range 300 {
			want = append(want, strconv.Itoa(i))
			must(t, s.Send(t.Context(), &message{Uuid: want[i]}))
		}
		must(t, s.Flush(t.Context()))
		for _, msg := range gateway.Acked("east") {
			stored = append(stored, msg.GetUuid())
		}
		if !slices.Equal(stored, want) {
			t.Errorf("the gateway has %v", stored)
		}
		want[7] = "7unlucky"
		if !slices.Equal(acked, want) {
			t.Errorf("OnAck saw %v", acked)
		}
	})
}

func TestSendBlocksWhileTheWindowIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		s := start(t, &sendertest.Gateway{OnMessage: func(context.Context, *message) (string, error) {
			<-release
			return "", nil
		}}, Options{})
		var sent atomic.Int32
		go func() {
			for range 150 {
				if s.Send(t.Context(), &message{}) == nil {
					sent.Add(1)
				}
			}
		}()
		synctest.Wait()
		if sent.Load() != 100 {
			t.Errorf("%d messages were taken with no ack, want 100", sent.Load())
		}
		close(release)
		synctest.Wait()
		if sent.Load() != 150 {
			t.Errorf("%d messages were taken in all, want 150", sent.Load())
		}
	})
}

func TestPermanentFaultsStopTheSender(t *testing.T) {
	for _, code := range []codes.Code{codes.InvalidArgument, codes.Unauthenticated, codes.PermissionDenied, codes.Unimplemented} {
		s := start(t, failing(code), Options{})
		must(t, s.Send(t.Context(), &message{}))
		if err := s.Flush(t.Context()); status.Code(err) != code {
			t.Errorf("Flush gave %v, want %v", err, code)
		}
		if err := s.Send(t.Context(), &message{}); status.Code(err) != code {
			t.Errorf("Send gave %v, want %v", err, code)
		}
	}
}

func TestPatienceRunsOut(t *testing.T) {
	silent := &sendertest.Gateway{OnMessage: func(ctx context.Context, _ *message) (string, error) {
		<-ctx.Done()
		return "", ctx.Err()
	}}
	for want, gateway := range map[string]*sendertest.Gateway{"the cause": failing(codes.Unavailable), "for 1m0s": silent} {
		synctest.Test(t, func(t *testing.T) {
			s := start(t, gateway, Options{AckTimeout: time.Minute})
			must(t, s.Send(t.Context(), &message{}))
			if err := s.Flush(t.Context()); !errors.Is(err, ErrNoProgress) || !strings.HasSuffix(err.Error(), want) {
				t.Errorf("Flush gave %v, want it to end in %q", err, want)
			}
		})
	}
}

func TestIdleTimeIsNoTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, &sendertest.Gateway{}, Options{AckTimeout: time.Second})
		for range 2 {
			time.Sleep(time.Minute)
			must(t, s.Send(t.Context(), &message{}))
			must(t, s.Flush(t.Context()))
		}
	})
}

func TestUnsendableMessagesAreRefusedAlone(t *testing.T) {
	gateway := &sendertest.Gateway{}
	s := start(t, gateway, Options{})
	const framing = 5 // the field's tag and length
	largest := strings.Repeat("x", report.MaxMessageBytes-framing)
	if err := s.Send(t.Context(), &message{Timestamp: largest + "x"}); !errors.Is(err, ErrTooLarge) {
		t.Errorf("one byte too many gave %v", err)
	}
	if s.Send(t.Context(), &message{Uuid: "\xff"}) == nil {
		t.Error("invalid UTF-8 was taken")
	}
	must(t, s.Send(t.Context(), &message{Timestamp: largest}))
	must(t, s.Flush(t.Context()))
	if n := len(gateway.Acked("east")); n != 1 {
		t.Errorf("the gateway has %d messages, want 1", n)
	}
}

func TestInitBackendRetriesFaultsButNotRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		conn := (&sendertest.Gateway{OnInit: func(body *operatorpb.InitBody) (*operatorpb.InitBackendResponse, error) {
			if calls.Add(1) < 3 || body.GetName() == "down" {
				return nil, status.Error(codes.Unavailable, "starting")
			}
			return &operatorpb.InitBackendResponse{Success: body.GetName() == "east", Message: "another cluster"}, nil
		}}).Dial(t)
		register := func(name string) error {
			_, err := InitBackend(t.Context(), conn, &operatorpb.InitBody{Name: name}, Options{AckTimeout: time.Minute})
			return err
		}
		must(t, register("east"))
		for name, want := range map[string]string{"west": "another cluster", "down": "starting", "öst": "ASCII"} {
			if err := register(name); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s gave %v, want %q", name, err, want)
			}
		}
	})
}

func TestEnvelopesAreWrittenAsOSMOWritesThem(t *testing.T) {
	if id := NewUUID(); !regexp.MustCompile(`^[0-9a-f]{12}4[0-9a-f]{19}$`).MatchString(id) {
		t.Errorf("uuid %q", id)
	}
	var stamper Stamper
	at := time.Date(2026, 3, 1, 13, 0, 0, 500_000_900, time.FixedZone("", 3600))
	got := []string{stamper.Stamp(at), stamper.Stamp(at), stamper.Stamp(at.Add(-time.Hour))}
	if !slices.Equal(got, []string{"2026-03-01T12:00:00.5", "2026-03-01T12:00:00.500001", "2026-03-01T12:00:00.500002"}) {
		t.Errorf("stamps %v", got)
	}
}
