package record

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"example.com/muster/services/internal/base/tracing"
)

const parentHeader = "traceparent"

var noSpan trace.Span = noop.Span{}

// StartWriteSpan begins the span of a record on its way to Kafka. Only a sampled record gets a header.
func StartWriteSpan(ctx context.Context, r *kgo.Record) trace.Span {
	if !tracing.Enabled() {
		return noSpan
	}
	span, parent := startSpan(ctx, "send "+r.Topic, trace.SpanKindProducer, r)
	SetTraceParent(r, parent)
	return span
}

// StartReadSpan continues a record's trace while it is stored, and returns the parent for the records
// that it causes. The span is nil if there is none to end.
func StartReadSpan(ctx context.Context, service string, r *kgo.Record) (trace.Span, string) {
	i := slices.IndexFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == parentHeader })
	if i < 0 {
		return nil, ""
	}
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{parentHeader: string(r.Headers[i].Value)})
	return startSpan(ctx, service+" store "+r.Topic, trace.SpanKindConsumer, r)
}

func startSpan(ctx context.Context, name string, kind trace.SpanKind, r *kgo.Record) (span trace.Span, parent string) {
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

// SetTraceParent makes a record continue a trace, unless parent is empty.
func SetTraceParent(r *kgo.Record, parent string) {
	if parent != "" {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: parentHeader, Value: []byte(parent)})
	}
}
