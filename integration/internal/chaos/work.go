package chaos

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
)

const workBackend = "work"

// work is a healthy worker's jobs and application, which no fault may fail, repeat or restart.
type work struct {
	*episode
	jobs stack.Jobs
	apps musterv1.AppServiceClient
	dir  string
	ids  []string
}

func (e *episode) startWork() *work {
	w := &work{episode: e, jobs: e.Jobs(e.t), apps: musterv1.NewAppServiceClient(e.APIConn(e.t)), dir: stack.OpenDir(e.t)}
	e.AddWorker(e.t, workBackend, "worker", "--gateway="+e.gatewayLinks[0].Listen)
	return w
}

// noting is a command that first notes its start.
func (w *work) noting(name, then string) *musterv1.Workload {
	return &musterv1.Workload{Command: []string{"sh", "-c", "echo $$ >> " + filepath.Join(w.dir, name) + "; exec " + then}}
}

// add starts a job and a rollout, for the next fault to interrupt.
func (w *work) add() {
	step := fmt.Sprint(len(w.ids))
	w.ids = append(w.ids, w.jobs.Submit(w.t, &musterv1.JobSpec{Name: step, Run: w.noting("job-"+step, "sleep 2")})...)
	stack.Eventually(w.t, "the application is applied", func() error {
		_, err := w.apps.ApplyApplications(stack.Context(w.t), &musterv1.ApplyApplicationsRequest{Applications: []*musterv1.Application{{
			Name: "app", Components: []*musterv1.Component{{
				Name: "server", Run: w.noting("app-"+step, "sleep 3600"), Placement: &musterv1.Placement{Nodes: []string{workBackend + "/worker"}},
			}},
		}}})
		return err
	})
}

func (w *work) starts(name string) []string {
	text, _ := os.ReadFile(filepath.Join(w.dir, name)) // A version may be replaced before it starts.
	return strings.Fields(string(text))
}

func (w *work) check() {
	stack.Eventually(w.t, "the application is ready", func() error {
		resp, err := w.apps.GetApplication(stack.Context(w.t), &musterv1.GetApplicationRequest{Name: "app"})
		if err == nil && resp.GetState().GetState() != "ready" {
			err = fmt.Errorf("it is %v", resp.GetState())
		}
		return err
	})
	for step, id := range w.ids {
		w.jobs.Await(w.t, id, "succeeded", 1)
		if starts := w.starts(fmt.Sprint("job-", step)); len(starts) != 1 {
			w.t.Errorf("job %d was started %d times", step, len(starts))
		}
		starts, newest := w.starts(fmt.Sprint("app-", step)), step == len(w.ids)-1
		if running := len(starts) > 0 && stack.IsRunning(starts[0]); len(starts) > 1 || running != newest {
			w.t.Errorf("version %d of the application was started %d times, and running is %v", step+1, len(starts), running)
		}
	}
}
