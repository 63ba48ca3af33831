package jobcmd

import (
	"fmt"
	"slices"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/cli/internal/output"
)

var jobColumns = []output.Column[*musterv1.Job]{
	output.Col("id", (*musterv1.Job).GetId),
	output.Col("name", func(j *musterv1.Job) string { return j.GetSpec().GetName() }),
	output.Col("queue", func(j *musterv1.Job) string { return j.GetSpec().GetQueue() }),
	output.Col("set", func(j *musterv1.Job) string { return j.GetSpec().GetJobSet() }),
	output.Col("state", func(j *musterv1.Job) string { return j.GetStatus().GetState() }),
	output.Col("priority", func(j *musterv1.Job) string { return output.Int(j.GetStatus().GetPriority()) }),
	output.Col("node", func(j *musterv1.Job) string { return nodesOf(lastAttempt(j)) }),
	output.Col("exit", func(j *musterv1.Job) string { return output.OptionalInt(j.GetStatus().ExitCode) }),
}

var jobReason = output.Col("reason", func(j *musterv1.Job) string { return j.GetStatus().GetReason() })

var jobTable = slices.Concat(jobColumns, []output.Column[*musterv1.Job]{
	output.Col("age", func(j *musterv1.Job) string { return output.Age(j.GetSubmittedAt()) }),
	jobReason,
})

var jobCSV = slices.Concat(jobColumns, []output.Column[*musterv1.Job]{
	output.Col("user", (*musterv1.Job).GetUser),
	output.Col("submitted_at", func(j *musterv1.Job) string { return output.ExactTime(j.GetSubmittedAt()) }),
	output.Col("finished_at", func(j *musterv1.Job) string { return output.ExactTime(j.GetStatus().GetFinishedAt()) }),
	jobReason,
})

func lastAttempt(j *musterv1.Job) *musterv1.JobAttempt {
	if attempts := j.GetStatus().GetAttempts(); len(attempts) > 0 {
		return attempts[len(attempts)-1]
	}
	return nil
}

func nodesOf(a *musterv1.JobAttempt) string {
	tasks := a.GetTasks()
	switch len(tasks) {
	case 0:
		return ""
	case 1:
		return tasks[0].GetBackend() + "/" + tasks[0].GetHostname()
	}
	return fmt.Sprintf("%s/%s +%d", tasks[0].GetBackend(), tasks[0].GetHostname(), len(tasks)-1)
}
