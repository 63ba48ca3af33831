package localpg

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// inheritedFolder is the data folder as a Linux child sees it, through its first extra file.
const inheritedFolder = "/proc/self/fd/3"

// account is a user and its group.
type account struct{ uid, gid int }

// identity is a way to run PostgreSQL, which refuses to run as root.
type identity struct {
	name  string
	owner account // of the data, as this process sees it
	attr  syscall.SysProcAttr
	// byDescriptor reaches the data without passing through the folders above it.
	byDescriptor bool
}

// command prepares a program to run on the open data folder.
func (id *identity) command(data *os.File, program string, args ...string) *exec.Cmd {
	path := data.Name()
	if id.byDescriptor {
		path = inheritedFolder
	}
	cmd := exec.Command(program, args...)
	cmd.Dir = "/"
	// The user's PG* variables describe some other server.
	cmd.Env = []string{"PGDATA=" + path, "LC_ALL=C", "TZ=UTC", "PATH=" + os.Getenv("PATH")}
	if libraries, ok := os.LookupEnv("LD_LIBRARY_PATH"); ok {
		cmd.Env = append(cmd.Env, "LD_LIBRARY_PATH="+libraries)
	}
	cmd.ExtraFiles = []*os.File{data}
	cmd.SysProcAttr = new(id.attr)
	return cmd
}

// chooseIdentity finds who can run the installation on data, and makes data theirs.
func chooseIdentity(ctx context.Context, install installation, data string) (identity, error) {
	if os.Geteuid() != 0 {
		return identity{}, nil
	}
	guest := unprivilegedAccount()
	direct := identity{name: fmt.Sprintf("as user %d", guest.uid), owner: guest}
	direct.attr.Credential = &syscall.Credential{Uid: uint32(guest.uid), Gid: uint32(guest.gid)}

	var failures []error
	for _, id := range append([]identity{direct}, fallbackIdentities(direct)...) {
		if err := ctx.Err(); err != nil {
			return identity{}, err
		}
		err := id.try(install, data)
		if err == nil {
			return id, nil
		}
		failures = append(failures, fmt.Errorf("  %s: %w", id.name, err))
	}
	return identity{}, fmt.Errorf("PostgreSQL cannot run as root, and no other user can reach both %s and %s; "+
		"run Muster as an ordinary user, or keep both in folders that every user may enter:\n%w",
		install.bin, data, errors.Join(failures...))
}

func (id *identity) try(install installation, data string) error {
	if err := chownTree(data, id.owner); err != nil {
		return err
	}
	folder, err := os.Open(data)
	if err != nil {
		return err
	}
	defer folder.Close()
	probe := id.command(folder, "/bin/sh", "-c", `ls "$PGDATA" >/dev/null && exec "$0" --version`, install.program("postgres"))
	if output, err := probe.CombinedOutput(); err != nil {
		return fmt.Errorf("%w %s", err, bytes.TrimSpace(output))
	}
	return nil
}

func unprivilegedAccount() account {
	for _, name := range []string{"postgres", "nobody"} {
		u, err := user.Lookup(name)
		if err != nil {
			continue
		}
		uid, uidErr := strconv.Atoi(u.Uid)
		gid, gidErr := strconv.Atoi(u.Gid)
		if uidErr == nil && gidErr == nil && uid != 0 {
			return account{uid, gid}
		}
	}
	const nobody = 65534
	return account{nobody, nobody}
}

func chownTree(root string, owner account) error {
	return filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, owner.uid, owner.gid)
	})
}
