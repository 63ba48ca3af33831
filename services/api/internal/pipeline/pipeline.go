// Package pipeline implements PipelineService, which asks Kafka for the services' lag and the newest dead letters.
package pipeline

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/server/inspect"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/registry"
)

const (
	// Every open page asks, so an answer is shared for this long.
	freshFor      = 2 * time.Second
	askTimeout    = 10 * time.Second
	recentLetters = 100
)

// Server implements PipelineService. It must be closed.
type Server struct {
	musterv1.UnimplementedPipelineServiceServer
	cluster *kafka.Cluster
	asking  singleflight.Group

	mu        sync.Mutex
	inspector *inspect.Inspector
	answers   map[string]answer
}

type answer struct {
	response any
	at       time.Time
}

// New connects on first use. The cluster is nil if api was given no brokers.
func New(cluster *kafka.Cluster) *Server {
	return &Server{cluster: cluster, answers: map[string]answer{}}
}

// Close ends the connections to Kafka.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inspector != nil {
		s.inspector.Close()
	}
}

// GetLag measures each owner's consumer group.
func (s *Server) GetLag(ctx context.Context, _ *musterv1.GetLagRequest) (*musterv1.GetLagResponse, error) {
	return ask(ctx, s, "lag", func(ctx context.Context, in *inspect.Inspector) (*musterv1.GetLagResponse, error) {
		var response musterv1.GetLagResponse
		consumers := registry.Consumers()
		slices.SortFunc(consumers, func(a, b registry.Service) int { return strings.Compare(a.Name, b.Name) })
		for _, owner := range consumers {
			partitions, err := in.OwnerLag(ctx, owner)
			if err != nil {
				return nil, err
			}
			for _, lag := range inspect.ByTopic(partitions) {
				response.Lags = append(response.Lags, &musterv1.ConsumerLag{
					Service:       owner.Name,
					Topic:         lag.Topic,
					Members:       int32(lag.Members),
					UnreadRecords: lag.Records,
					Age:           durationpb.New(lag.Age()),
				})
			}
		}
		return &response, nil
	})
}

// ListRecentDeadLetters reads the end of the dead-letters topic.
func (s *Server) ListRecentDeadLetters(ctx context.Context, _ *musterv1.ListRecentDeadLettersRequest) (*musterv1.ListRecentDeadLettersResponse, error) {
	return ask(ctx, s, "dead letters", func(ctx context.Context, in *inspect.Inspector) (*musterv1.ListRecentDeadLettersResponse, error) {
		letters, total, err := in.RecentLetters(ctx, recentLetters)
		response := &musterv1.ListRecentDeadLettersResponse{Total: total}
		for _, l := range letters {
			response.DeadLetters = append(response.DeadLetters, &musterv1.DeadLetterSummary{
				Id:      l.ID,
				Time:    l.GetTime(),
				Service: l.GetService(),
				Backend: l.GetBackend(),
				Key:     l.Key,
				Reason:  safetext.Clean(l.GetReason()),
			})
		}
		return response, err
	})
}

// ask puts a question to Kafka once for all who want the answer. It goes on if the first of them gives up.
func ask[R any](
	ctx context.Context, s *Server, question string, fetch func(context.Context, *inspect.Inspector) (*R, error),
) (*R, error) {
	if s.cluster == nil {
		return nil, status.Errorf(codes.FailedPrecondition,
			"to show lag and dead letters, the api service needs %s", settings.Name("kafka-brokers"))
	}
	done := s.asking.DoChan(question, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
		defer cancel()
		if last := s.lastAnswer(question); time.Since(last.at) < freshFor {
			return last.response, nil
		}
		inspector, err := s.connect(ctx)
		if err != nil {
			return nil, err
		}
		response, err := fetch(ctx, inspector)
		if err == nil {
			s.remember(question, response)
		}
		return response, err
	})
	select {
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	case result := <-done:
		if result.Err != nil {
			return nil, status.Errorf(codes.Unavailable, "cannot read %s from Kafka: %v", question, result.Err)
		}
		return result.Val.(*R), nil
	}
}

func (s *Server) lastAnswer(question string) answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.answers[question]
}

func (s *Server) remember(question string, response any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answers[question] = answer{response, time.Now()}
}

func (s *Server) connect(ctx context.Context) (_ *inspect.Inspector, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inspector == nil {
		s.inspector, err = inspect.Connect(ctx, s.cluster)
	}
	return s.inspector, err
}
