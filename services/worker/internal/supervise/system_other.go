//go:build !linux

package supervise

import (
	"os"
	"syscall"
)

// Here a process that leaves the task's group is not found.

func ownProgram() (string, error)                                  { return os.Executable() }
func adoptOrphans() error                                          { return nil }
func confine(attributes *syscall.SysProcAttr) *syscall.SysProcAttr { return attributes }
func children() []int                                              { return nil }
