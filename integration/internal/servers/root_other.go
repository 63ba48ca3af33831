//go:build !linux

package servers

import (
	"errors"
	"syscall"
)

func disguisedRoot() (syscall.SysProcAttr, error) {
	return syscall.SysProcAttr{}, errors.New("only root can reach PostgreSQL's folders, and it refuses to run as root; run the tests as an ordinary user")
}
