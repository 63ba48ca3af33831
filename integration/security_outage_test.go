package integration

import (
	"crypto/rand"
	"net/http"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"example.com/muster/integration/internal/stack"
	musterv1 "example.com/muster/proto/muster/v1"
)

func TestSecurityThroughRotationAndOutage(t *testing.T) {
	takeTurn(t)
	const backend = "prod"
	g := newGuarded(t, map[stack.Service][]string{}).start(t)
	report := func(token string, pairs ...string) error {
		ctx := metadata.AppendToOutgoingContext(presenting(stack.As(t, backend), token), pairs...)
		_, err := g.Deliver(ctx, stack.Stream, stack.Node(1, "n", "8"))
		return err
	}
	republish := func(token string) error {
		_, err := g.fleet.Republish(presenting(stack.Context(t), token), &musterv1.RepublishRequest{})
		return err
	}

	oldService, oldAdmin := g.serviceToken, g.admin
	g.serviceToken, g.admin = g.remember(rand.Text()), g.remember(rand.Text())
	rewriteSecrets(t, g.serviceFile, oldService, g.serviceToken)
	awaitCode(t, "a second service token is accepted", codes.OK, func() error { return report(g.serviceToken) })
	must(t, report(oldService))
	rewriteSecrets(t, g.serviceFile, g.serviceToken)
	rewriteSecrets(t, g.adminFile, g.admin)
	awaitCode(t, "the old service token is refused", codes.Unauthenticated, func() error { return report(oldService) })
	awaitCode(t, "the new admin token works, through to both owners", codes.OK, func() error { return republish(g.admin) })
	expectCode(t, "the old admin token", republish(oldAdmin), codes.Unauthenticated)

	agent, revoked, viewer := g.issue(t, "agent", backend).GetSecret(), g.issue(t, "agent", backend), g.issue(t, "viewer", "").GetSecret()
	awaitCode(t, "the gateway reaches node-state", codes.OK, func() error { return report(agent) })
	jwt, _ := g.exchange(t, agent)
	g.revoke(t, revoked)
	awaitCode(t, "the revocation arrives", codes.Unauthenticated, func() error { return report(revoked.GetSecret()) })
	read := func() error {
		_, err := g.fleet.ListNodes(presenting(stack.Context(t), viewer), &musterv1.ListNodesRequest{})
		return err
	}
	must(t, read())

	g.Process(stack.NodeState).Kill(t)
	expectCode(t, "a known token in an outage", report(agent), codes.OK)
	expectCode(t, "a viewer in an outage", read(), codes.OK)
	expectCode(t, "a revoked token in an outage", report(revoked.GetSecret()), codes.Unauthenticated)
	expectCode(t, "a token that may be new, in an outage", report("muster_aaaaaaaaaaaa_"+rand.Text()), codes.Unavailable)

	// Retiring starts with task-failure, which is up, so only the audit log can stop it.
	_, err := g.Deliver(presenting(stack.As(t, backend), agent), stack.Unary, stack.Pod(2, "task", "n", "RUNNING"))
	must(t, err)
	g.AwaitStored(t, stack.TaskFailure)
	_, err = g.fleet.RetireBackend(presenting(stack.Context(t), g.admin), &musterv1.RetireBackendRequest{Backend: backend})
	expectCode(t, "a change that cannot be recorded", err, codes.Unavailable)
	expect(t, "the tasks still running", g.Count(t, `SELECT count(*) FROM taskfailure.v1_tasks WHERE status = 'RUNNING'`), 1)

	g.Process(stack.Gateway).Kill(t)
	g.Process(stack.Gateway).Start(t)
	awaitCode(t, "a JWT works on a gateway that started in the outage", codes.OK, func() error { return report(jwt) })
	expectCode(t, "a token with its JWT beside it", report(agent, "muster-jwt", jwt), codes.OK)
	expectCode(t, "a token alone", report(agent), codes.Unavailable)
	expectCode(t, "a revoked token alone", report(revoked.GetSecret()), codes.Unavailable)
	_, got := g.exchange(t, agent)
	expect(t, "an exchange", got, http.StatusServiceUnavailable)

	g.Process(stack.NodeState).Launch(t)
	awaitCode(t, "the token works again", codes.OK, func() error { return report(agent) })
	expectCode(t, "a revoked token with a good JWT beside it", report(revoked.GetSecret(), "muster-jwt", jwt), codes.Unauthenticated)
}
