package host

import (
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

func memory() (int64, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	return int64(info.Totalram) * int64(info.Unit), err
}

// applyCgroupLimits applies the limits of a version 2 cgroup and those above it. One that cannot be read is no limit.
func (h *Host) applyCgroupLimits() {
	own, _ := os.ReadFile("/proc/self/cgroup")
	_, group, unified := strings.Cut(string(own), "0::")
	if !unified {
		return
	}
	group = path.Clean("/" + strings.TrimSpace(group))
	for {
		h.applyLimitsIn(path.Join("/sys/fs/cgroup", group))
		if group == "/" {
			return
		}
		group = path.Dir(group)
	}
}

func (h *Host) applyLimitsIn(dir string) {
	var quota, period, bytes int64
	text, _ := os.ReadFile(path.Join(dir, "cpu.max"))
	if _, err := fmt.Sscan(string(text), &quota, &period); err == nil && period > 0 {
		h.MilliCPUs = min(h.MilliCPUs, 1000*quota/period)
	}
	text, _ = os.ReadFile(path.Join(dir, "memory.max"))
	if _, err := fmt.Sscan(string(text), &bytes); err == nil {
		h.MemoryBytes = min(h.MemoryBytes, bytes)
	}
}
