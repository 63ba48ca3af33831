package localpg

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

// What a server's folder holds.
const (
	dataFolder    = "data"
	stagingFolder = "data.new" // becomes dataFolder only when complete
	passwordFile  = "password"
	logFile       = "postgres.log"
	ownerLock     = "owner.lock"     // held by the process that called Start
	processLock   = "processes.lock" // inherited by every PostgreSQL process
)

const (
	accessRules = "host all all " + loopback + "/32 scram-sha-256\n"

	stragglerTimeout = 30 * time.Second
	logTailLines     = 8
)

// cluster is a locked folder of PostgreSQL data, and the means to run programs on it.
type cluster struct {
	dir      string
	lock     *flock.Flock
	install  installation
	runAs    identity
	password string
}

func openCluster(ctx context.Context, dir string, log *slog.Logger) (*cluster, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	// Others may pass through, since root hands the data to another account. All that is inside is private.
	if err := os.MkdirAll(dir, 0o711); err != nil {
		return nil, fmt.Errorf("create PostgreSQL's folder: %w", err)
	}
	c := &cluster{dir: dir, lock: flock.New(filepath.Join(dir, ownerLock))}
	switch locked, err := c.lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("lock PostgreSQL's folder: %w", err)
	case !locked:
		return nil, fmt.Errorf("%s is in use by another Muster; stop that one or choose another data folder", dir)
	}
	if err := c.prepare(ctx, log); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *cluster) close() error { return c.lock.Close() }

func (c *cluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *cluster) prepare(ctx context.Context, log *slog.Logger) error {
	major, err := dataVersion(c.path(dataFolder))
	if err != nil {
		return err
	}
	if c.install, err = findInstallation(ctx, major, c.path(dataFolder)); err != nil {
		return err
	}
	// What a killed predecessor started may still be on its way out.
	idle, err := c.awaitIdle(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(idle.Close(), os.WriteFile(c.path(logFile), nil, 0o600)); err != nil {
		return err
	}
	if major == 0 {
		log.Info("creating a PostgreSQL database", "dir", c.dir, "version", c.install.major)
		err = c.create(ctx)
	} else {
		c.runAs, err = chooseIdentity(ctx, c.install, c.path(dataFolder))
	}
	if err != nil {
		return err
	}
	return c.loadPassword(ctx)
}

// dataVersion is the major version that made data, or 0 if there is no such folder.
func dataVersion(data string) (int, error) {
	if _, err := os.Lstat(data); errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	text, err := os.ReadFile(filepath.Join(data, "PG_VERSION"))
	if err != nil {
		return 0, fmt.Errorf("%s is not usable as PostgreSQL data, and was left untouched: %w", data, err)
	}
	major, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || major <= 0 {
		return 0, fmt.Errorf("%s has the unknown PG_VERSION %q, and was left untouched", data, text)
	}
	return major, nil
}

// create builds the data beside its final place, so that an interruption leaves nothing half made there.
func (c *cluster) create(ctx context.Context) error {
	staging := c.path(stagingFolder)
	err := errors.Join(os.RemoveAll(c.path(passwordFile)), os.RemoveAll(staging), os.Mkdir(staging, 0o700))
	if err != nil {
		return err
	}
	if c.runAs, err = chooseIdentity(ctx, c.install, staging); err != nil {
		return err
	}
	if err := c.run(ctx, staging, "", "initdb", "--username="+superuser, "--auth=reject", "--encoding=UTF8", "--locale=C"); err != nil {
		return err
	}
	if err := c.execute(ctx, staging, "CREATE DATABASE "+database); err != nil {
		return err
	}
	if err := writeSynced(filepath.Join(staging, "pg_hba.conf"), accessRules); err != nil {
		return err
	}
	return renameSynced(staging, c.path(dataFolder))
}

// loadPassword reads the superuser's password, and sets a new one if there is none.
func (c *cluster) loadPassword(ctx context.Context) error {
	file := c.path(passwordFile)
	text, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	c.password = strings.TrimSpace(string(text))
	if c.password != "" {
		return nil
	}
	c.password = rand.Text()
	if err := c.execute(ctx, c.path(dataFolder), fmt.Sprintf("ALTER ROLE %s PASSWORD '%s'", superuser, c.password)); err != nil {
		return err
	}
	if err := writeSynced(file+".new", c.password+"\n"); err != nil {
		return err
	}
	return renameSynced(file+".new", file)
}

// execute runs a statement in single-user mode, which needs no port and no password.
func (c *cluster) execute(ctx context.Context, data, statement string) error {
	return c.run(ctx, data, statement+"\n", "postgres", "--single",
		"-c", "exit_on_error=on", "-c", "log_min_error_statement=panic", "postgres")
}

func (c *cluster) run(ctx context.Context, data, input, program string, args ...string) error {
	p, err := c.start(ctx, data, input, program, args...)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		_ = p.stop() // an interrupted program reports failure
		return ctx.Err()
	case <-p.exited:
	}
	if p.err != nil {
		return c.explain("run "+program, p.err)
	}
	return nil
}

// start launches one of PostgreSQL's programs on data, once no other is running.
func (c *cluster) start(ctx context.Context, data, input, program string, args ...string) (*process, error) {
	lock, err := c.awaitIdle(ctx)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := removeStalePIDFile(data); err != nil {
		return nil, err
	}
	output, err := os.OpenFile(c.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	folder, err := os.Open(data)
	if err != nil {
		return nil, err
	}
	defer folder.Close()

	cmd := c.runAs.command(folder, c.install.program(program), args...)
	cmd.ExtraFiles = append(cmd.ExtraFiles, lock)
	cmd.Stdout, cmd.Stderr = output, output
	if input != "" {
		cmd.Stdin = strings.NewReader(input)
	}
	p, err := startProcess(cmd)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", program, err)
	}
	return p, nil
}

// awaitIdle takes the process lock. It lasts until the file is closed here and
// in every process that inherited it.
func (c *cluster) awaitIdle(ctx context.Context) (*os.File, error) {
	lock, err := os.OpenFile(c.path(processLock), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, stragglerTimeout)
	defer cancel()
	for {
		err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return lock, nil
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			select {
			case <-time.After(pollInterval):
				continue
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		return nil, errors.Join(fmt.Errorf("wait for earlier PostgreSQL processes in %s to end: %w", c.dir, err), lock.Close())
	}
}

// removeStalePIDFile matters when the dead server's process id has been reused,
// as after a reboot: PostgreSQL would then refuse to start. The caller holds the
// process lock, so only a server started by hand can be alive. That one has a
// socket or answers on its port, and its file is left for PostgreSQL to check.
func removeStalePIDFile(data string) error {
	const portLine, socketLine = 3, 4
	file := filepath.Join(data, "postmaster.pid")
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if lines := strings.Split(string(text), "\n"); len(lines) > socketLine {
		if lines[socketLine] != "" {
			return nil
		}
		if conn, err := net.DialTimeout("tcp", net.JoinHostPort(loopback, lines[portLine]), time.Second); err == nil {
			return conn.Close()
		}
	}
	return os.Remove(file)
}

// explain adds the end of PostgreSQL's log, which is where the cause is.
func (c *cluster) explain(action string, err error) error {
	text, _ := os.ReadFile(c.path(logFile)) // without a log, err still stands
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	tail := strings.Join(lines[max(0, len(lines)-logTailLines):], "\n  ")
	return fmt.Errorf("%s: %w\n%s ends with:\n  %s", action, err, c.path(logFile), tail)
}

func writeSynced(path, text string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Sync(), f.Close())
}

func renameSynced(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	parent, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}
