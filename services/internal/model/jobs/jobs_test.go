package jobs_test

import (
	"testing"

	"example.com/muster/services/internal/model/jobs"
)

// Ids are stored, and make a second submission harmless, so they must never change.
func TestAJobsIDFollowsFromItsNames(t *testing.T) {
	if got, want := jobs.ID("default", "set", "train"), "job-3d31b3fd1fc284d4"; got != want {
		t.Errorf("the id is %s; want %s", got, want)
	}
}

func TestATasksNameLeadsBackToItsJob(t *testing.T) {
	id := jobs.ID("q", "", "j")
	for _, c := range []struct{ replica, replicas int }{{0, 1}, {0, 2}, {4095, 4096}} {
		task := jobs.TaskUUID(id, c.replica, c.replicas)
		if gotID, replica, ok := jobs.OfTask(task); !ok || gotID != id || replica != c.replica {
			t.Errorf("%s leads to replica %d of %s (%v)", task, replica, gotID, ok)
		}
	}
	for _, task := range []string{"", "job-1", "pod" + id[3:], id + "-", id + "x1", id + "--1"} {
		if _, _, ok := jobs.OfTask(task); ok {
			t.Errorf("%q is taken for a job's task", task)
		}
	}
}
