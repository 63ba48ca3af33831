package server

import (
	"context"
	"time"

	"google.golang.org/grpc"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/scheduler/internal/engine"
	"example.com/muster/services/scheduler/internal/leader"
)

// A flagFollower gives one term's engine the flagged nodes from task-failure. While that is down, the last list stands.
type flagFollower struct {
	taskFailure musterv1.TaskFailureServiceClient
	term        *leader.Term
}

func (f *flagFollower) fetch(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	flags, err := f.taskFailure.GetFlags(ctx, &musterv1.GetFlagsRequest{}, grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(64<<20))
	if err != nil {
		return err
	}
	nodes := xslices.Map(flags.GetNodes(), func(n *musterv1.NodeRef) fleet.NodeKey {
		return fleet.NodeKey{Backend: n.GetBackend(), Hostname: n.GetHostname()}
	})
	f.term.Post(func(e *engine.Engine) { e.SetFlagged(nodes) })
	return nil
}
