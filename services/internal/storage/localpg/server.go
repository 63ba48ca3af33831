// Package localpg runs a private, supervised PostgreSQL for the trial mode and for tests.
package localpg

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	superuser = "postgres"
	database  = "muster"
	loopback  = "127.0.0.1"

	// readyTimeout leaves room for crash recovery on a slow disk.
	readyTimeout = 5 * time.Minute
	pollInterval = 20 * time.Millisecond

	portAttempts    = 3
	restartAttempts = 5
	restartBackoff  = 500 * time.Millisecond
)

// Server is a PostgreSQL that is restarted on the same port when it dies, and
// that never outlives this process.
type Server struct {
	cluster *cluster
	log     *slog.Logger
	port    int

	stop context.CancelFunc
	done chan struct{}
	err  error // set before done is closed
}

// Start runs PostgreSQL on the data kept in dir, creating it on first use, and
// returns once it accepts connections. ctx bounds only the start, so that the
// database is still there while its users shut down.
func Start(ctx context.Context, dir string, log *slog.Logger) (*Server, error) {
	c, err := openCluster(ctx, dir, log)
	if err != nil {
		return nil, err
	}
	s := &Server{cluster: c, log: log, done: make(chan struct{})}
	postgres, err := s.launchOnFreePort(ctx)
	if err != nil {
		return nil, errors.Join(err, c.close())
	}
	life, stop := context.WithCancel(context.Background())
	s.stop = stop
	go func() {
		defer close(s.done)
		s.err = errors.Join(s.supervise(life, postgres), c.close())
	}()
	return s, nil
}

// URL is the superuser's address of the database "muster", password included.
func (s *Server) URL() string {
	u := url.URL{
		Scheme:   "postgres",
		User:     url.UserPassword(superuser, s.cluster.password),
		Host:     net.JoinHostPort(loopback, strconv.Itoa(s.port)),
		Path:     database,
		RawQuery: "sslmode=disable",
	}
	return u.String()
}

// Describe tells a person how to connect, without showing the password.
func (s *Server) Describe() string {
	return fmt.Sprintf("postgres://%s@%s:%d/%s (password in %s)", superuser, loopback, s.port, database, s.cluster.path(passwordFile))
}

// Done is closed once the server has been stopped, or has died and cannot be restarted.
func (s *Server) Done() <-chan struct{} { return s.done }

// Err says why the server ended. It is nil until Done is closed, and after a clean Stop.
func (s *Server) Err() error {
	select {
	case <-s.done:
		return s.err
	default:
		return nil
	}
}

// Stop shuts the server down, releases its folder and returns Err. It may be called repeatedly.
func (s *Server) Stop() error {
	s.stop()
	<-s.done
	return s.err
}

func (s *Server) supervise(ctx context.Context, postgres *process) error {
	for {
		select {
		case <-ctx.Done():
			if err := postgres.stop(); err != nil {
				return s.cluster.explain("stop PostgreSQL", err)
			}
			return nil
		case <-postgres.exited:
		}
		s.log.Warn("PostgreSQL ended; restarting it", "status", postgres.cmd.ProcessState.String())
		var err error
		if postgres, err = s.relaunch(ctx); err != nil {
			if ctx.Err() != nil {
				return nil //nolint:nilerr // Stop interrupted the restart, and nothing is left running.
			}
			return err
		}
	}
}

func (s *Server) relaunch(ctx context.Context) (*process, error) {
	for attempt := 1; ; attempt++ {
		postgres, err := s.launch(ctx)
		if err == nil || attempt == restartAttempts {
			return postgres, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(time.Duration(attempt) * restartBackoff):
		}
	}
}

// launchOnFreePort tries again if someone takes the port before PostgreSQL binds it.
func (s *Server) launchOnFreePort(ctx context.Context) (*process, error) {
	for attempt := 1; ; attempt++ {
		var err error
		if s.port, err = claimPort(0); err != nil {
			return nil, fmt.Errorf("find a free port for PostgreSQL: %w", err)
		}
		postgres, err := s.launch(ctx)
		if err == nil || attempt == portAttempts {
			return postgres, err
		}
		if _, taken := claimPort(s.port); taken == nil {
			return nil, err
		}
	}
}

func (s *Server) launch(ctx context.Context) (*process, error) {
	c := s.cluster
	postgres, err := c.start(ctx, c.path(dataFolder), "", "postgres",
		"-p", strconv.Itoa(s.port),
		"-c", "listen_addresses="+loopback,
		"-c", "unix_socket_directories=", // a socket's path is limited to about 100 bytes
		"-c", "max_connections=300",
		"-c", "fsync=on",
		"-c", "log_checkpoints=off",
	)
	if err != nil {
		return nil, err
	}
	if err := s.awaitReady(ctx, postgres); err != nil {
		_ = postgres.stop() // err is the cause worth reporting
		return nil, c.explain("start PostgreSQL", err)
	}
	return postgres, nil
}

func (s *Server) awaitReady(ctx context.Context, postgres *process) error {
	const invalidPassword = "28P01"
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	for {
		err := ping(ctx, s.URL())
		if err == nil {
			return nil
		}
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == invalidPassword {
			return fmt.Errorf("the password in %s is refused; delete that file to have a new one set", s.cluster.path(passwordFile))
		}
		select {
		case <-postgres.exited:
			return fmt.Errorf("it ended with %s", postgres.cmd.ProcessState)
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(pollInterval):
		}
	}
}

func ping(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	conn, err := pgconn.Connect(ctx, address)
	if err != nil {
		return err
	}
	return conn.Close(ctx)
}

// claimPort binds a loopback port and lets it go again. Port 0 picks a free one.
func claimPort(port int) (int, error) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback), Port: port})
	if err != nil {
		return 0, err
	}
	return l.Addr().(*net.TCPAddr).Port, l.Close()
}
