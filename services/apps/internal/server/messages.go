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
	maxTTL       = 30 * 24 * time.Hour
	maxIDBytes   = 128
)

func (s *Server) send(ctx context.Context, node, direction, by string, m *musterv1.NodeMessage) (id string, err error) {
	if m == nil || len(m.GetBody()) > maxBodyBytes || m.GetTtl().AsDuration() > maxTTL {
		err := fielderr.New("message", "is required, with a body of at most 64 KiB and a ttl of at most 30 days")
		return "", service.Invalid(err)
	}
	m.Id = cmp.Or(m.GetId(), strings.ToLower(rand.Text()[:16]))
	m.Ttl = cmp.Or(m.GetTtl(), durationpb.New(time.Hour))
	err = cmp.Or(
		appspec.CheckNode("node", node),
		jobs.CheckName("message.id", m.GetId(), maxIDBytes),
		jobs.CheckText("message.subject", m.GetSubject()),
		jobs.CheckText("message.reply_to", m.GetReplyTo()),
		jobs.CheckDuration("message.ttl", m.GetTtl()))
	if err != nil {
		return "", service.Invalid(err)
	}
	return m.GetId(), s.write(ctx, func(tx *outbox.Tx) error {
		err := store.Send(ctx, tx, node, direction, safetext.Clean(by), m)
		if errors.Is(err, store.ErrMailboxFull) {
			return status.Errorf(codes.ResourceExhausted,
				"%d messages of %s are pending, which is the limit", store.MaxPending, node)
		}
		return err
	})
}

func (s *Server) acknowledge(ctx context.Context, node, direction, id string) error {
	if err := cmp.Or(appspec.CheckNode("node", node), jobs.CheckName("id", id, maxIDBytes)); err != nil {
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
	knownDirection := slices.Contains([]string{"", store.ToNode, store.FromNode}, req.GetDirection())
	knownState := slices.Contains([]string{"", store.Pending, store.Delivered, store.Expired}, req.GetState())
	if !knownDirection || !knownState {
		return nil, status.Error(codes.InvalidArgument,
			"a direction is to_node or from_node, and a state is pending, delivered or expired")
	}
	if err := jobs.CheckText("node", req.GetNode()); err != nil {
		return nil, service.Invalid(err)
	}
	page, err := paging.New[*musterv1.NodeMessageState]("messages", 1, req)
	if err != nil {
		return nil, err
	}
	var after int64
	if page.After != nil {
		after, err = strconv.ParseInt(page.After[0], 10, 64)
		if err != nil {
			return nil, paging.ErrBadToken
		}
	}
	found, err := store.Messages(ctx, s.Outbox.DB, req, after, page.Limit())
	if err != nil {
		return nil, service.Unavailable(err)
	}
	for _, m := range found {
		if !page.Add(m.State, strconv.FormatInt(m.Sequence, 10)) {
			break
		}
	}
	return &musterv1.ListNodeMessagesResponse{Messages: page.Items, NextPageToken: page.Next}, nil
}
