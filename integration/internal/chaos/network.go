package chaos

import (
	"context"
	"fmt"
	"strings"
	"testing"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// A link is a Toxiproxy between some clients and one server.
type link struct{ *toxiproxy.Proxy }

func newLink(t testing.TB, name, listen, upstream string) link {
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	l := link{toxiproxy.NewProxy(server, name, listen, upstream)}
	must(t, l.Start())
	t.Cleanup(l.Stop)
	return l
}

// poison adds a toxic in one direction, and returns its cure.
func (l link) poison(t testing.TB, kind, direction, attributes string) (heal func()) {
	_, err := l.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"name": "fault", "type": %q, "stream": %q, "attributes": %s}`, kind, direction, attributes)))
	must(t, err)
	return func() { must(t, l.Toxics.RemoveToxic(context.Background(), "fault")) }
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
