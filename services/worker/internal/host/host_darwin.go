package host

import "golang.org/x/sys/unix"

func memory() (int64, error) {
	bytes, err := unix.SysctlUint64("hw.memsize")
	return int64(bytes), err
}

func (*Host) applyCgroupLimits() {}
