package servers

import (
	"os"
	"syscall"
)

// disguisedRoot is a user namespace in which root goes by another number, yet still reaches its own folders.
func disguisedRoot() (syscall.SysProcAttr, error) {
	as := func(id int) []syscall.SysProcIDMap {
		return []syscall.SysProcIDMap{{ContainerID: nobody, HostID: id, Size: 1}}
	}
	return syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: as(os.Geteuid()), GidMappings: as(os.Getegid())}, nil
}
