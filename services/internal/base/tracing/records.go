package tracing

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

const parentHeader = "traceparent"

var noSpan trace.Span = noop.Span{}

// StartWrite begins the span of a record on its way to Kafka. Only a sampled record gets a header.
func StartWrite(ctx context.Context, r *kgo.Record) trace.Span {
	if !enabled.Load() {
		return noSpan
	}
	span, parent := start(ctx, "send "+r.Topic, trace.SpanKindProducer, r)
	SetParent(r, parent)
	return span
}

// StartRead continues a record's trace while it is stored, and returns the parent for the records
// that it causes. The span is nil if there is none to end.
func StartRead(ctx context.Context, service string, r *kgo.Record) (trace.Span, string) {
	i := slices.IndexFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == parentHeader })
	if i < 0 {
		return nil, ""
	}
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{parentHeader: string(r.Headers[i].Value)})
	return start(ctx, service+" store "+r.Topic, trace.SpanKindConsumer, r)
}

func start(ctx context.Context, name string, kind trace.SpanKind, r *kgo.Record) (span trace.Span, parent string) {
	ctx, span = otel.Tracer("muster").Start(ctx, name, trace.WithSpanKind(kind))
	if !span.SpanContext().IsSampled() {
		return span, ""
	}
	span.SetAttributes(attribute.String("messaging.system", "kafka"), attribute.String("messaging.destination.name", r.Topic),
		attribute.String("messaging.kafka.message.key", strings.ToValidUTF8(string(r.Key), "?")))
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return span, carrier[parentHeader]
}

// SetParent makes a record continue a trace, unless parent is empty.
func SetParent(r *kgo.Record, parent string) {
	if parent != "" {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: parentHeader, Value: []byte(parent)})
	}
}

// Fail marks a span as failed.
func Fail(span trace.Span, err error) { span.SetStatus(codes.Error, err.Error()) }
