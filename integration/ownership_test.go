package integration

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"example.com/muster/integration/internal/stack"
)

func TestEachRoleReachesOnlyWhatIsItsOwn(t *testing.T) {
	takeTurn(t)
	s := stack.New(t, stack.Config{Partitions: 1})
	owners := append(slices.Clone(stack.Consumers), stack.Devices)
	s.Run(t, owners...)
	type relation struct {
		Schema, Name string
		IsView       bool
	}
	rows, _ := s.DB.Query(t.Context(), `
		SELECT table_schema, table_name, table_type = 'VIEW' FROM information_schema.tables WHERE table_schema = ANY($1)`,
		each(owners, stack.Service.Schema))
	relations, err := pgx.CollectRows(rows, pgx.RowToStructByPos[relation])
	must(t, err)
	if len(relations) < 4*len(owners) {
		t.Fatalf("the schemas hold only %v", relations)
	}

	for _, service := range append([]stack.Service{stack.API}, owners...) {
		conn, err := pgx.Connect(t.Context(), s.RoleURL(service))
		must(t, err)
		check := func(statement string, allowed bool) {
			t.Helper()
			_, err := conn.Exec(t.Context(), statement)
			refusal, refused := errors.AsType[*pgconn.PgError](err)
			const insufficientPrivilege = "42501"
			if allowed && err != nil || !allowed && (!refused || refusal.Code != insufficientPrivilege) {
				t.Errorf("as %s, %q gave %v; it should be allowed: %v", service, statement, err, allowed)
			}
		}
		for _, r := range relations {
			name, own := pgx.Identifier{r.Schema, r.Name}.Sanitize(), r.Schema == service.Schema()
			published := r.IsView && (strings.HasPrefix(r.Name, "v1_") || strings.HasPrefix(r.Name, "api_"))
			check("SELECT FROM "+name, own || service == stack.API && published)
			if !r.IsView {
				check("DELETE FROM "+name+" WHERE false", own)
			}
			// Not every view can be written even by its owner, so the grants are asked for as well.
			writable := s.Count(t, `SELECT has_table_privilege($1, $2, 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')::int`, conn.Config().User, name)
			expect(t, "whether "+string(service)+" may write "+name, writable == 1, own)
		}
		for _, owner := range owners {
			check("CREATE TABLE "+owner.Schema()+".extra ()", owner == service)
			if owner != service {
				check("SET ROLE "+strings.TrimSuffix(conn.Config().User, service.Entry().Role())+owner.Schema(), false)
			}
		}
		must(t, conn.Close(t.Context()))
	}
}
