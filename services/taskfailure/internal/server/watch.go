package server

import (
	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/server/watch"
)

// WatchTasks streams task-changes.
func (s *Server) WatchTasks(req *musterv1.WatchTasksRequest, stream musterv1.FleetService_WatchTasksServer) error {
	wanted := func(c *musterv1.TaskChange) bool {
		t := c.GetTask()
		return watch.Allows(req.GetBackend(), t.GetBackend()) && watch.Allows(req.GetNode(), t.GetNode()) &&
			watch.Allows(req.GetWorkflowUuid(), t.GetWorkflowUuid())
	}
	return watch.Follow(stream.Context(), s.feed, req.GetResumeToken(), wanted, func(changes []*musterv1.TaskChange, token string) error {
		return stream.Send(&musterv1.WatchTasksResponse{Changes: changes, ResumeToken: token})
	})
}
