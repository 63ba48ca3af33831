package webhooks_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/server/ownertest"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/taskfailure/internal/storytest"
	"example.com/muster/services/taskfailure/internal/webhooks"
)

func TestMain(m *testing.M) { ownertest.Main(m) }

func incidentIDs(s *storytest.Story) []string {
	return s.Rows(`SELECT id FROM taskfailure.v1_incidents WHERE backend = $1 ORDER BY started_at`)
}

func TestMessages(t *testing.T) {
	run := storytest.Runner(t)

	run("ids survive a merge and a split, and each end is told", func(s *storytest.Story) {
		s.AddWebhook("all", &musterv1.WebhookFilter{})
		s.Tell(s.Removal(100, "a"), s.Removal(300, "b"))
		ids := incidentIDs(s)
		s.Tell(s.Pod(200, "bridge", "c", "FAILED_EVICTED"), s.Removal(50, "earlier"))
		s.Expect("ids when merged", incidentIDs(s), ids[0])
		s.Expect("aliases", s.Rows(`
			SELECT alias FROM taskfailure.v1_incident_aliases JOIN taskfailure.incidents i ON i.id = incident_id WHERE backend = $1`), ids[1])
		s.Expect("messages when merged", slices.Sorted(slices.Values(s.Messages())),
			"all opened", "all opened", "all updated", "all withdrawn")
		s.Tell(s.Pod(900, "withdrawn", "d", "FAILED_EVICTED"))
		s.Tell(s.Pod(199, "bridge", "c", "COMPLETED"), s.Pod(899, "withdrawn", "d", "COMPLETED"))
		s.Expect("ids when split", incidentIDs(s), ids...)
		s.Expect("later messages", slices.Sorted(slices.Values(s.Messages()[4:])), "all opened", "all opened", "all withdrawn")
	})

	run("one absence is one incident and one message, however it is heard of", func(s *storytest.Story) {
		s.AddWebhook("all", &musterv1.WebhookFilter{})
		for _, at := range []int{500, 100, 900} {
			s.Tell(s.Removal(at, "n"))
		}
		s.Expect("incidents", s.Incidents(), "100 {n} {node_lost} 1 0")
		s.Expect("messages", s.Messages(), "all opened")
		s.Expect("flags", s.Flags(storytest.Strict))
	})

	run("a webhook is told when the incident has gathered and fits its filter, as it grows, and when it is over", func(s *storytest.Story) {
		s.AddWebhook("big", &musterv1.WebhookFilter{MinNodes: 2})
		s.AddWebhook("evictions", &musterv1.WebhookFilter{FailureClasses: []string{"evicted"}})
		s.AddWebhook("tasks", &musterv1.WebhookFilter{MinTasks: 2})
		s.AddWebhook("team", &musterv1.WebhookFilter{Teams: []string{"team-t"}})
		s.Gather = time.Hour
		s.Tell(s.Pod(0, "t", "a", "RUNNING"), s.Removal(100, "a"))
		s.Expect("while gathering", s.Messages())
		s.Gather = 0
		s.Tell()
		s.Expect("when gathered", s.Messages(), "team opened")
		s.Gather = time.Hour
		s.Tell(s.Removal(110, "b"))
		s.Expect("so soon after the last", s.Messages(), "team opened")
		s.Gather = 0
		s.Tell(s.Node(200, "a", "ready"))
		s.Expect("when grown", s.Messages(), "big opened", "team opened", "team updated")
		s.Tell(s.Node(210, "b", "ready"))
		s.Expect("when its nodes are back", s.Messages(),
			"big opened", "big resolved", "team opened", "team updated", "team resolved")

		claim := func(name string) []webhooks.Delivery {
			claimed, err := webhooks.ClaimDeliveries(s.T.Context(), s.Tables.DB, s.Backend+"."+name, time.Hour)
			ownertest.Must(s.T, err)
			return claimed
		}
		first := slices.Concat(claim("big"), claim("team"))
		ownertest.Expect(s.T, "claimed while the first are under way", 0, len(claim("team")))
		retryIn := map[string]time.Duration{s.Backend + ".big": time.Hour}
		for _, d := range first {
			ownertest.Must(s.T, d.RecordAttempt(s.T.Context(), s.Tables.DB, "no", retryIn[d.Webhook]))
		}
		s.Expect("retrying and failed", s.Rows(`
			SELECT concat_ws(' ', retrying, failed) FROM taskfailure.v1_webhooks
			WHERE $1 = ANY(backends) AND last_error = 'no' ORDER BY name`), "1 0", "0 1")
		update, err := claim("team")[0].Payload(s.T.Context(), s.Tables.DB)
		ownertest.Must(s.T, err)
		s.Expect("the update", slices.Concat(update.GetNewNodes(), update.GetData().GetWorkloads()), "b", "t")
	})

	run("history and maintenance tell nobody and flag nothing", func(s *storytest.Story) {
		s.AddWebhook("all", &musterv1.WebhookFilter{})
		_, err := s.Tables.DB.Exec(s.T.Context(), `
			INSERT INTO taskfailure.silences (backend, node, reason, created_by, starts_at, ends_at)
			VALUES (@backend, 'serviced', '', '', @starts_at, @ends_at)`,
			database.Args{"backend": s.Backend, "starts_at": ownertest.At(0), "ends_at": ownertest.At(5000)})
		ownertest.Must(s.T, err)
		s.Tell(s.Dropout(1000, "serviced"), s.Removal(2000, "serviced"))
		s.Expect("flags in maintenance", s.Flags(storytest.Strict))
		s.FreshFor = time.Second
		s.Tell(s.Dropout(3000, "old"), s.Removal(4000, "old"))
		s.Expect("messages", s.Messages())
		s.Expect("flags", s.Flags(storytest.Strict))
		s.FreshFor = storytest.Century
		s.Tell(s.Removal(2010, "neighbour"))
		s.Expect("messages once it spreads", s.Messages(), "all opened")
	})
}

func TestAWebhookFromItsCreationToItsDeletion(t *testing.T) {
	received := make(chan *musterv1.WebhookPayload, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		payload := &musterv1.WebhookPayload{}
		body, err := io.ReadAll(r.Body)
		if err := errors.Join(err, protojson.Unmarshal(body, payload)); err != nil {
			t.Error(err)
		}
		received <- payload
	}))
	defer receiver.Close()

	s := storytest.New(t, storytest.NewTables(t))
	notifier := s.Notifier()
	create := &musterv1.CreateWebhookRequest{Name: "chat", Url: receiver.URL + "/token"}
	created, err := notifier.CreateWebhook(t.Context(), create)
	ownertest.Must(t, err)
	ownertest.Expect(t, "the origin", receiver.URL, created.GetWebhook().GetOrigin())
	_, err = notifier.CreateWebhook(t.Context(), create)
	ownertest.Expect(t, "a second of the name", codes.AlreadyExists, status.Code(err))

	tested, err := notifier.TestWebhook(t.Context(), &musterv1.TestWebhookRequest{Name: "chat"})
	ownertest.Must(t, err)
	ownertest.Expect(t, "whether the test was delivered", true, tested.GetDelivered())
	s.Tell(s.Pod(0, "t", "n", "RUNNING"), s.Dropout(100, "n"))
	_, err = notifier.Deliver(t.Context())
	ownertest.Must(t, err)
	notifier.Wait()
	var messages []string
	for len(received) > 0 {
		payload := <-received
		messages = append(messages, payload.GetType()+": "+payload.GetData().GetSummary())
	}
	s.Expect("messages", messages,
		"webhook.test: 1 node lost", "incident.opened: 1 node lost, 1 task failed", "incident.resolved: 1 node lost, 1 task failed")

	for _, want := range []codes.Code{codes.OK, codes.NotFound} {
		_, err = notifier.DeleteWebhook(t.Context(), &musterv1.DeleteWebhookRequest{Name: "chat"})
		ownertest.Expect(t, "deleting", want, status.Code(err))
	}
}
