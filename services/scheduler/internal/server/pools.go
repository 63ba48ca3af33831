package server

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/scheduler/internal/engine"
	"example.com/muster/services/scheduler/internal/leader"
)

// A poolFollower gives one term's engine the pools from node-state, whenever they have changed.
type poolFollower struct {
	fleet musterv1.FleetServiceClient
	term  *leader.Term
	last  *musterv1.ListPoolsResponse
}

func (p *poolFollower) fetch(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	latest, err := p.fleet.ListPools(ctx, &musterv1.ListPoolsRequest{}, grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(64<<20))
	if err == nil && (p.last == nil || !proto.Equal(latest, p.last)) {
		p.last = latest
		p.term.Post(func(e *engine.Engine) { e.SetPools(latest.GetPools()) })
	}
	return err
}
