// Package intake takes one message from its bytes to its ack: it is checked, stamped, and written
// to its topic, or else to dead-letters.
package intake

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/gateway/internal/clocks"
	"example.com/muster/services/gateway/internal/presence"
	"example.com/muster/services/internal/base/tracing"
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/internal/storage/kafka"
	"example.com/muster/services/internal/storage/record"
	"example.com/muster/services/registry"
)

// slowWrite is long enough for an agent's next messages to queue.
const slowWrite = time.Second

// An Intake is safe for concurrent use.
type Intake struct {
	service  string
	cluster  *kafka.Cluster
	producer *kafka.Producer
	clock    receiptClock
	presence *presence.Tracker
	clocks   *clocks.Set

	log *slog.Logger
	// A broken agent must not flood the log; the topic and the counter have every rejection.
	logRejection rate.Sometimes
	accepted     *prometheus.CounterVec
	deadLetters  prometheus.Counter
}

// New returns an intake that writes with producer.
func New(env *service.Env, producer *kafka.Producer, tracker *presence.Tracker, agentClocks *clocks.Set) *Intake {
	return &Intake{
		service:      env.Name,
		cluster:      env.Kafka,
		producer:     producer,
		presence:     tracker,
		clocks:       agentClocks,
		log:          env.Log,
		logRejection: rate.Sometimes{First: 20, Interval: time.Second},
		deadLetters:  env.DeadLetterCounter(),
		accepted: promauto.With(env.Metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "muster_gateway_messages_total",
			Help: "Messages written to Kafka and acked.",
		}, []string{"topic"}),
	}
}

// A Delivery is a message on its way to Kafka.
type Delivery struct {
	intake  *Intake
	message Message
	started time.Time
	letter  *musterv1.DeadLetter
	key     string
	write   *kafka.Write
	span    trace.Span
}

// Start begins the write. It blocks while the producer's buffer is full.
func (in *Intake) Start(ctx context.Context, m Message) *Delivery {
	return in.start(ctx, m, in.producer.Start)
}

// StartNow is Start for a client that waits for each ack.
func (in *Intake) StartNow(ctx context.Context, m Message) *Delivery {
	return in.start(ctx, m, in.producer.StartNow)
}

func (in *Intake) start(ctx context.Context, m Message, write func(context.Context, *kgo.Record) *kafka.Write) *Delivery {
	started := time.Now()
	for _, r := range m.secondCopies {
		in.producer.Start(context.WithoutCancel(ctx), r)
	}
	m.secondCopies = nil
	d := &Delivery{intake: in, message: m, started: started, span: record.StartWriteSpan(ctx, m.record)}
	if m.invalid != nil {
		d.reject(m.invalid)
		d.write = d.startLetter(ctx)
	} else {
		d.write = write(ctx, m.record)
	}
	// From here the producer alone holds the record, within its bound on memory.
	d.message.record = nil
	return d
}

// Wait returns the ack once Kafka has the message or its dead letter. An error means that it may not.
func (d *Delivery) Wait(ctx context.Context) (*operatorpb.AckMessage, error) {
	defer d.span.End()
	err := d.write.Wait(ctx)
	if kafka.IsRefusal(err) {
		if d.letter == nil {
			d.message.record = d.write.Refused()
			d.reject(fmt.Errorf("the topic %s does not take a record this large: %w", d.message.record.Topic, err))
		}
		record.Abridge(d.letter)
		err = d.startLetter(ctx).Wait(ctx)
	}
	in := d.intake
	if err != nil || time.Since(d.started) > slowWrite {
		in.clocks.NoteHoldUp(d.message.backend, d.started, time.Now())
	}
	if err != nil {
		tracing.Fail(d.span, err)
		return nil, err
	}
	if d.letter == nil {
		in.accepted.WithLabelValues(string(d.message.topic)).Inc()
	} else {
		in.deadLetters.Inc()
		in.logRejection.Do(func() {
			in.log.Warn("dead-lettered a message", "backend", d.message.backend, "reason", d.letter.GetReason())
		})
	}
	return &operatorpb.AckMessage{AckUuid: d.message.uuid, Rejection: d.letter.GetReason()}, nil
}

func (d *Delivery) reject(cause error) {
	d.key, d.letter = record.DeadLetter(d.intake.service, d.message.record, cause)
}

func (d *Delivery) startLetter(ctx context.Context) *kafka.Write {
	cluster := d.intake.cluster
	value, err := cluster.Encoding.Marshal(d.letter)
	if err != nil {
		return kafka.FailedWrite(err)
	}
	// Only the short form can be needed again.
	record.Abridge(d.letter)
	return d.intake.producer.Start(ctx, cluster.NewRecord(registry.DeadLettersTopic, d.key, value, cluster.Encoding))
}
