// Package pgtest gives tests fresh databases on a real PostgreSQL: the one named
// by MUSTER_TEST_POSTGRES_URL, or else one started for the test binary.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/storage/localpg"
)

const urlVariable = "MUSTER_TEST_POSTGRES_URL"

var (
	inMain    bool
	serverURL = sync.OnceValues(provideServer)
	shutDown  = func() error { return nil }
)

// Main runs the tests, stops the server if they needed one, and exits. Call it from TestMain.
func Main(m *testing.M) {
	inMain = true
	code := m.Run()
	if err := shutDown(); err != nil {
		fmt.Fprintln(os.Stderr, "pgtest:", err)
		code = 1
	}
	os.Exit(code)
}

// NewDatabase returns the superuser's URL of an empty database that is dropped
// when the test ends. Roles belong to the server, so tests share them.
func NewDatabase(t testing.TB) string {
	t.Helper()
	if !inMain {
		t.Fatal("pgtest: call pgtest.Main from TestMain, so that the server gets stopped")
	}
	server, err := serverURL()
	if err != nil {
		t.Fatalf("pgtest: %v", err)
	}
	u, err := url.Parse(server)
	if err != nil || !strings.HasPrefix(u.Scheme, "postgres") {
		t.Fatalf("pgtest: %s must have the form postgres://USER:PASSWORD@HOST:PORT/DATABASE", urlVariable)
	}
	name := "muster_test_" + strings.ToLower(rand.Text()[:12])
	if err := execute(server, "CREATE DATABASE "+name); err != nil {
		t.Fatalf("pgtest: create a database: %v", err)
	}
	t.Cleanup(func() {
		if err := execute(server, "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)"); err != nil {
			t.Errorf("pgtest: drop %s: %v", name, err)
		}
	})
	parameters := u.Query()
	parameters.Del("dbname") // it would override the path
	u.Path, u.RawQuery = "/"+name, parameters.Encode()
	return u.String()
}

func provideServer() (string, error) {
	if named := os.Getenv(urlVariable); named != "" {
		return named, nil
	}
	dir, err := os.MkdirTemp("", "muster-pgtest-")
	if err != nil {
		return "", err
	}
	server, err := localpg.Start(context.Background(), dir, slog.New(slog.DiscardHandler))
	if err != nil {
		return "", errors.Join(err, os.RemoveAll(dir))
	}
	shutDown = func() error { return errors.Join(server.Stop(), os.RemoveAll(dir)) }
	return server.URL(), nil
}

func execute(server, statement string) error {
	ctx := context.Background() // a test's context has ended by the time of its cleanups
	conn, err := pgx.Connect(ctx, server)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}
