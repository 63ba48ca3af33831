package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/apps/internal/store"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/appspec"
	"example.com/muster/services/internal/model/fielderr"
	"example.com/muster/services/internal/model/jobs"
	"example.com/muster/services/internal/server/outbox"
	"example.com/muster/services/internal/server/paging"
	"example.com/muster/services/internal/server/service"
)

const (
	maxBodyBytes = 64 << 10
	longestTTL   = 30 * 24 * time.Hour
	idBytes      = 128
)

func (s *Server) send(ctx context.Context, node, direction, by string, m *musterv1.NodeMessage) (id string, err error) {
	if m == nil || len(m.GetBody()) > maxBodyBytes || m.GetTtl().AsDuration() > longestTTL {
		return "", service.Invalid(fielderr.New("message", "is required, with a body of at most 64 KiB and a ttl of at most 30 days"))
	}
	m.Id, m.Ttl = cmp.Or(m.GetId(), strings.ToLower(rand.Text()[:16])), cmp.Or(m.GetTtl(), durationpb.New(time.Hour))
	if err := cmp.Or(appspec.CheckNode("node", node), jobs.CheckName("message.id", m.GetId(), idBytes), jobs.CheckText("message.subject", m.GetSubject()),
		jobs.CheckText("message.reply_to", m.GetReplyTo()), jobs.CheckDuration("message.ttl", m.GetTtl())); err != nil {
		return "", service.Invalid(err)
	}
	return m.GetId(), s.write(ctx, func(tx *outbox.Tx) error {
		err := store.Send(ctx, tx, node, direction, safetext.Clean(by), m)
		if errors.Is(err, store.ErrMailboxFull) {
			return status.Errorf(codes.ResourceExhausted, "%d messages of %s are pending, which is the limit", store.MostPending, node)
		}
		return err
	})
}

func (s *Server) acknowledge(ctx context.Context, node, direction, id string) error {
	if err := cmp.Or(appspec.CheckNode("node", node), jobs.CheckName("id", id, idBytes)); err != nil {
		return service.Invalid(err)
	}
	found, err := store.Acknowledge(ctx, s.Outbox.DB, node, direction, id)
	if err == nil && !found {
		return status.Errorf(codes.NotFound, "%s has no such message as %s", node, id)
	}
	return service.Unavailable(err)
}

// SendNodeMessage stores a message for a node, which need not be connected.
func (s *Server) SendNodeMessage(ctx context.Context, req *musterv1.SendNodeMessageRequest) (*musterv1.SendNodeMessageResponse, error) {
	id, err := s.send(ctx, req.GetNode(), store.ToNode, auth.CallerOf(ctx).Name, req.GetMessage())
	return &musterv1.SendNodeMessageResponse{Id: id}, err
}

// AcknowledgeNodeMessage marks a message from a node as delivered.
func (s *Server) AcknowledgeNodeMessage(ctx context.Context, req *musterv1.AcknowledgeNodeMessageRequest) (*musterv1.AcknowledgeNodeMessageResponse, error) {
	return &musterv1.AcknowledgeNodeMessageResponse{}, s.acknowledge(ctx, req.GetNode(), store.FromNode, req.GetId())
}

// ListNodeMessages lists them in the order in which they were sent.
func (s *Server) ListNodeMessages(ctx context.Context, req *musterv1.ListNodeMessagesRequest) (*musterv1.ListNodeMessagesResponse, error) {
	if !slices.Contains([]string{"", store.ToNode, store.FromNode}, req.GetDirection()) || !slices.Contains([]string{"", "pending", "delivered", "expired"}, req.GetState()) {
		return nil, status.Error(codes.InvalidArgument, "a direction is to_node or from_node, and a state is pending, delivered or expired")
	}
	if err := jobs.CheckText("node", req.GetNode()); err != nil {
		return nil, service.Invalid(err)
	}
	var sequences []int64
	found, next, err := page(req, "messages", []string{"0"},
		func(after []string, limit int) (found []*musterv1.NodeMessageState, err error) {
			sequence, err := strconv.ParseInt(after[0], 10, 64)
			if err != nil {
				return nil, paging.ErrBadToken
			}
			found, sequences, err = store.Messages(ctx, s.Outbox.DB, req, sequence, limit)
			return found, err
		},
		func(i int, _ *musterv1.NodeMessageState) []string {
			return []string{strconv.FormatInt(sequences[i], 10)}
		})
	return &musterv1.ListNodeMessagesResponse{Messages: found, NextPageToken: next}, err
}
