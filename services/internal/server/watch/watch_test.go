package watch

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/kafkatest"
	"example.com/muster/services/registry"
)

const topic = registry.NodeChangesTopic

func newFeed(t *testing.T) (*kafkatest.Broker, *Feed) {
	t.Parallel()
	broker := kafkatest.New(t)
	return broker, NewFeed(t.Context(), broker.Kafka, topic)
}

func change(id string) *musterv1.NodeChange {
	return &musterv1.NodeChange{Id: id, Kind: string(fleet.Changed)}
}

var errEnough = errors.New("enough")

// watched is what one watch was sent.
type watched struct {
	ids, tokens []string
	sends       [][]*musterv1.NodeChange
	err         error
}

func (w watched) lastToken() string { return w.tokens[len(w.tokens)-1] }

// follow watches until count changes have come, or the watch fails. begun may be nil.
func follow(t *testing.T, feed *Feed, token string, count int, begun func()) (w watched) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	wanted := func(c *musterv1.NodeChange) bool { return c.GetId() != "unwanted" }
	w.err = Follow(ctx, feed, token, wanted, func(changes []*musterv1.NodeChange, token string) error {
		for _, c := range changes {
			w.ids = append(w.ids, c.GetId())
		}
		w.sends = append(w.sends, changes)
		w.tokens = append(w.tokens, token)
		if len(w.sends) == 1 && begun != nil {
			begun()
		}
		if len(w.ids) >= count {
			return errEnough
		}
		return nil
	})
	if status.Convert(w.err).Message() == errEnough.Error() {
		w.err = nil
	}
	return w
}

func tokenOfNow(t *testing.T, feed *Feed) string {
	w := follow(t, feed, "", 0, nil)
	ownertest.Must(t, w.err)
	return w.lastToken()
}

func TestAWatchSendsOnlyWantedChangesFromNowOn(t *testing.T) {
	broker, feed := newFeed(t)
	broker.Write(t, topic, 0, change("before"))
	w := follow(t, feed, "", 2, func() {
		snapshot := &musterv1.NodeChange{Id: "snapshot", Kind: string(fleet.Snapshot)}
		broker.Write(t, topic, 0, change("a"), snapshot, change("unwanted"))
		broker.WriteBytes(t, topic, 0, []byte{0xff})
		broker.Write(t, topic, 0, change("b"))
	})
	ownertest.Must(t, w.err)
	ownertest.Expect(t, "the changes in the first send", 0, len(w.sends[0]))
	ownertest.Expect(t, "the changes", []string{"a", "b"}, w.ids)
}

func TestATokenResumesWithoutLossOrRepeat(t *testing.T) {
	broker, feed := newFeed(t)
	first := follow(t, feed, "", 1, func() { broker.Write(t, topic, 0, change("a")) })
	ownertest.Must(t, first.err)

	// One partition is new since the token was made.
	_, err := kadm.NewClient(broker.Client).CreatePartitions(t.Context(), 1, broker.Kafka.Name(topic))
	ownertest.Must(t, err)
	broker.Client.PurgeTopicsFromClient(broker.Kafka.Name(topic))
	for partition, id := range []string{"b", "c", "d"} {
		broker.Write(t, topic, int32(partition), change(id))
	}
	second := follow(t, feed, first.lastToken(), 3, nil)
	ownertest.Must(t, second.err)
	ownertest.Expect(t, "the changes", []string{"b", "c", "d"}, slices.Sorted(slices.Values(second.ids)))
}

func TestLargeChangesComeInSeveralSendsThatEachCanBeResumedFrom(t *testing.T) {
	broker, feed := newFeed(t)
	token := tokenOfNow(t, feed)
	ids := []string{"a", "b", "c", "d", "e", "f"}
	for _, id := range ids {
		large := change(id)
		large.Node = &musterv1.NodeState{Hostname: strings.Repeat("x", batchBytes/2)}
		broker.Write(t, topic, 0, large)
	}
	w := follow(t, feed, token, len(ids), nil)
	ownertest.Must(t, w.err)
	ownertest.Expect(t, "the changes", ids, w.ids)
	for _, changes := range w.sends {
		size := 0
		for _, c := range changes {
			size += proto.Size(c)
		}
		if size > 2*batchBytes {
			t.Errorf("a send has %d bytes", size)
		}
	}
	rest := ids[len(w.sends[1]):]
	ownertest.Expect(t, "the changes after the first send", rest, follow(t, feed, w.tokens[1], len(rest), nil).ids)
}

func TestATokenWhoseChangesAreGoneIsOutOfRange(t *testing.T) {
	for name, lose := range map[string]func(*testing.T, *kafkatest.Broker){
		"expired": func(t *testing.T, broker *kafkatest.Broker) {
			broker.Write(t, topic, 1, change("lost"), change("kept"))
			broker.Expire(t, topic, 1, 1)
		},
		"replaced": func(t *testing.T, broker *kafkatest.Broker) {
			broker.Replace(t, topic)
			broker.Write(t, topic, 1, change("new"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			broker, feed := newFeed(t)
			token := tokenOfNow(t, feed)
			lose(t, broker)
			ownertest.Expect(t, "the status", codes.OutOfRange, status.Code(follow(t, feed, token, 1, nil).err))
		})
	}
}

func TestATokenThatWasNotGivenOutIsRefused(t *testing.T) {
	broker, feed := newFeed(t)
	token := tokenOfNow(t, feed)
	ofAnotherTopic := tokenOfNow(t, NewFeed(t.Context(), broker.Kafka, registry.TaskChangesTopic))
	for _, bad := range []string{"nonsense!", "AAAA", token[:len(token)-2], token[1:], ofAnotherTopic} {
		ownertest.Expect(t, "the status for "+bad, codes.InvalidArgument, status.Code(follow(t, feed, bad, 0, nil).err))
	}
}

func TestWatchesAreLimitedAndGiveTheirSlotsBack(t *testing.T) {
	_, feed := newFeed(t)
	feed.slots = make(chan struct{}, 1)
	follow(t, feed, "", 0, func() {
		ownertest.Expect(t, "the status of a second", codes.ResourceExhausted, status.Code(follow(t, feed, "", 0, nil).err))
	})
	ownertest.Must(t, follow(t, feed, "", 0, nil).err)
}

func TestAStoppingServerSaysToWatchAgain(t *testing.T) {
	broker, _ := newFeed(t)
	serving, stop := context.WithCancel(t.Context())
	defer stop()
	if w := follow(t, NewFeed(serving, broker.Kafka, topic), "", 1, stop); !errors.Is(w.err, ErrStopping) {
		t.Errorf("got %v", w.err)
	}
}
