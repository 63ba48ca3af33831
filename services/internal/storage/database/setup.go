package database

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/registry"
)

// ServiceRoles lists the roles that services log in with, without their prefix.
func ServiceRoles() []string {
	users := registry.Where(func(s registry.Service) bool { return s.Role() != "" })
	return xslices.Map(users, registry.Service.Role)
}

const (
	// DefaultRolePrefix starts the name of every role.
	DefaultRolePrefix = "muster_"
	// Reader is the role that may read the published views. Grant it to Grafana's role, or a person's.
	Reader = "reader"
)

// Setup describes the roles of one installation.
type Setup struct {
	// RolePrefix keeps installations apart, since a server's databases share their roles.
	RolePrefix string
	// Passwords lets the roles named by its keys log in. Other roles keep their login as it is.
	Passwords map[string]string
}

// Apply creates whichever roles and schemas are missing. It needs CREATEROLE, and CREATE on the
// database, but no superuser.
func (s Setup) Apply(ctx context.Context, admin *DB) error {
	const tries = 5
	for try := 1; ; try++ {
		err := admin.InTx(ctx, func(tx pgx.Tx) error { return s.apply(ctx, tx) })
		// Another installation on the server is creating the same roles.
		if try == tries || !HasCode(err, "23505", "42710", "XX000") {
			return err
		}
	}
}

func (s Setup) apply(ctx context.Context, tx pgx.Tx) error {
	for _, name := range append([]string{Reader}, ServiceRoles()...) {
		if err := s.ensureRole(ctx, tx, name); err != nil {
			return fmt.Errorf("set up role %s: %w", s.RolePrefix+name, err)
		}
	}
	reader := s.RolePrefix + Reader
	if err := execFormat(ctx, tx, "GRANT %I TO %I", reader, s.RolePrefix+registry.Get(registry.API).Role()); err != nil {
		return err
	}
	for _, service := range registry.Owners() {
		schema := service.Schema
		const statements = `CREATE SCHEMA IF NOT EXISTS %1$I AUTHORIZATION %2$I; GRANT USAGE ON SCHEMA %1$I TO %3$I`
		if err := execFormat(ctx, tx, statements, schema, s.RolePrefix+schema, reader); err != nil {
			return fmt.Errorf("set up schema %s: %w", schema, err)
		}
		var owner string
		err := tx.QueryRow(ctx, `SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = $1`, schema).Scan(&owner)
		if err != nil {
			return err
		}
		if owner != s.RolePrefix+schema {
			return fmt.Errorf("%w: %s is owned by %s, not %s", ErrForeignSchema, schema, owner, s.RolePrefix+schema)
		}
	}
	return nil
}

// ErrForeignSchema means that a schema was made some other way, and Setup has left it alone.
var ErrForeignSchema = errors.New("a schema already belongs to another role")

func (s Setup) ensureRole(ctx context.Context, tx pgx.Tx, name string) error {
	role := s.RolePrefix + name
	var exists, superuser bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = $1), current_setting('is_superuser')::bool`,
		role).Scan(&exists, &superuser)
	if err == nil && !exists {
		err = execFormat(ctx, tx, "CREATE ROLE %I", role)
	}
	if err == nil && !superuser {
		// Only a member of a role can give it a schema.
		err = execFormat(ctx, tx, "GRANT %I TO CURRENT_USER", role)
	}
	if password := s.Passwords[name]; err == nil && password != "" {
		err = execFormat(ctx, tx, "ALTER ROLE %I LOGIN PASSWORD %L", role, password)
	}
	return err
}

// execFormat has the server quote the arguments of a statement that takes no parameters.
func execFormat(ctx context.Context, tx pgx.Tx, format string, args ...string) error {
	var statement string
	if err := tx.QueryRow(ctx, `SELECT format($1, VARIADIC $2::text[])`, format, args).Scan(&statement); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, statement)
	return err
}
