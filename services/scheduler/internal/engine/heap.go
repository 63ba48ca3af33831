package engine

import "container/heap"

// A jobHeap records each job's index in the job, so that any job can be removed. A job is in at most one heap.
type jobHeap struct {
	jobs   []*job
	before func(a, b *job) bool
}

func submittedEarlier(a, b *job) bool { return a.Sequence < b.Sequence }

func dueEarlier(a, b *job) bool {
	return a.status.GetNotBefore().AsTime().Before(b.status.GetNotBefore().AsTime())
}

func (h *jobHeap) Len() int           { return len(h.jobs) }
func (h *jobHeap) Less(i, j int) bool { return h.before(h.jobs[i], h.jobs[j]) }

func (h *jobHeap) Swap(i, j int) {
	h.jobs[i], h.jobs[j] = h.jobs[j], h.jobs[i]
	h.jobs[i].heapIndex = i
	h.jobs[j].heapIndex = j
}

func (h *jobHeap) Push(x any) {
	j := x.(*job)
	j.heap = h
	j.heapIndex = len(h.jobs)
	h.jobs = append(h.jobs, j)
}

func (h *jobHeap) Pop() any {
	last := len(h.jobs) - 1
	j := h.jobs[last]
	j.heap = nil
	h.jobs[last] = nil
	h.jobs = h.jobs[:last]
	return j
}

func (j *job) leaveHeap() {
	if j.heap != nil {
		heap.Remove(j.heap, j.heapIndex)
	}
}
