package localpg

import (
	"os"
	"syscall"
)

// fallbackIdentities serve when a folder such as /root shuts the unprivileged
// account out. They are in order of rising privilege.
func fallbackIdentities(direct identity) []identity {
	byDescriptor := direct
	byDescriptor.name += " through /proc"
	byDescriptor.byDescriptor = true

	// When the programs themselves are shut away, PostgreSQL must keep root's
	// access to files. In a user namespace it has that under another number,
	// without any capability.
	root := account{os.Geteuid(), os.Getegid()}
	namespaced := identity{
		name:  "in a user namespace",
		owner: root,
		attr: syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: direct.owner.uid, HostID: root.uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: direct.owner.gid, HostID: root.gid, Size: 1}},
		},
	}
	return []identity{byDescriptor, namespaced}
}
