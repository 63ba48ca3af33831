package server

import (
	"context"

	"google.golang.org/grpc"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/server/watch"
)

func (s *Server) WatchNodes(req *musterv1.WatchNodesRequest, stream musterv1.FleetService_WatchNodesServer) error {
	return relay(s.life, s.nodeState.WatchNodes, req, stream)
}

func (s *Server) WatchTasks(req *musterv1.WatchTasksRequest, stream musterv1.FleetService_WatchTasksServer) error {
	return relay(s.life, s.taskFailure.WatchTasks, req, stream)
}

// relay passes on an owner's stream, which never ends by itself, until life ends.
func relay[Req, Resp any](
	life context.Context, open func(context.Context, Req, ...grpc.CallOption) (grpc.ServerStreamingClient[Resp], error),
	req Req, to grpc.ServerStreamingServer[Resp],
) error {
	ctx, cancel := context.WithCancel(to.Context())
	defer cancel()
	defer context.AfterFunc(life, cancel)()
	from, err := open(ctx, req)
	for err == nil {
		var resp *Resp
		resp, err = from.Recv()
		if err == nil {
			err = to.Send(resp)
		}
	}
	if life.Err() != nil {
		return watch.ErrStopping
	}
	return err
}
