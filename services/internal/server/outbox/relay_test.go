package outbox

import (
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/kafkatest"
	"example.com/muster/services/internal/storage/pgtest"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/registry"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// leftBehind returns a replica's relay, and an outbox in which another replica has written one record.
func leftBehind(t *testing.T) *Relay {
	db, err := database.Open(t.Context(), database.Config{URL: pgtest.NewDatabase(t)}, "test", "example")
	must(t, err)
	t.Cleanup(db.Close)
	must(t, db.Migrate(t.Context(), fstest.MapFS{"00002_nothing.sql": {Data: []byte("-- +goose Up\nSELECT;")}}))
	must(t, New(db, record.Protobuf).InTx(t.Context(), func(tx *Tx) error {
		return tx.Publish(registry.NodeChangesTopic, "b/n", &musterv1.NodeChange{Id: "1"})
	}))
	cluster := kafkatest.New(t).Kafka
	producer, err := cluster.NewProducer()
	must(t, err)
	t.Cleanup(producer.Close)
	return &Relay{Outbox: New(db, record.Protobuf), Cluster: cluster, Producer: producer}
}

func (o *Outbox) takeWake() bool {
	select {
	case <-o.written:
		return true
	default:
		return false
	}
}

func TestTheRelayIsWokenOnlyWhileRecordsAreLeftBehind(t *testing.T) {
	r := leftBehind(t)
	measure := r.Outbox.DepthLoop(prometheus.NewRegistry()).Pass
	for _, want := range []bool{true, false} {
		_, err := measure(t.Context())
		must(t, err)
		if woken := r.Outbox.takeWake(); woken != want {
			t.Fatalf("woken is %v", woken)
		}
		_, err = r.pass(t.Context())
		must(t, err)
	}
}

func TestARelayAsksAgainWhileAnotherHasItsTurn(t *testing.T) {
	r := leftBehind(t)
	db := r.Outbox.DB
	expectPass := func(wantMore bool, wantLeft int) {
		t.Helper()
		more, err := r.pass(t.Context())
		must(t, err)
		var left int
		must(t, db.QueryRow(t.Context(), "SELECT count(*) FROM example.outbox").Scan(&left))
		if more != wantMore || left != wantLeft {
			t.Errorf("more is %v, with %d rows left", more, left)
		}
	}
	must(t, db.InTx(t.Context(), func(tx pgx.Tx) error {
		_, err := database.Tx{Tx: tx, Schema: db.Schema}.TryLock(t.Context(), database.RelayLock)
		expectPass(true, 1)
		return err
	}))
	expectPass(false, 0)
}

func TestOnlyASteadyTrickleOfRoutineRecordsWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := New(nil, record.Protobuf)
		wakesAtOnce := func(routine bool) bool {
			o.wakeRelay(routine)
			synctest.Wait()
			return o.takeWake()
		}
		for i := range routineBurst + 10 {
			if got := wakesAtOnce(true); got != (i < routineBurst) {
				t.Fatalf("write %d woke the relay at once: %v", i, got)
			}
		}
		if !wakesAtOnce(false) {
			t.Error("an urgent record waited")
		}
		time.Sleep(routineEvery)
		synctest.Wait()
		if !o.takeWake() {
			t.Error("the routine records were left waiting")
		}
	})
}
