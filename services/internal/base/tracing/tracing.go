// Package tracing exports OpenTelemetry traces.
package tracing

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"example.com/muster/services/internal/base/settings"
	"example.com/muster/services/internal/base/version"
)

// enabled keeps tracing off the path of every report unless it is wanted.
var enabled atomic.Bool

// Settings say where traces go.
type Settings struct {
	endpoint string
	oneIn    int
}

// Bind declares the flags.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	flags.StringVar(&s.endpoint, "otlp-endpoint", "", "URL of an OTLP/gRPC collector to send traces to, such as http://collector:4317")
	settings.Int(flags, &s.oneIn, "trace-one-in", 1000, 1, 1_000_000_000, "trace one in this many reports and calls, and all whose sender traces them")
}

// Start begins exporting, if there is anywhere to export to.
func (s *Settings) Start(ctx context.Context, log *slog.Logger, service string) (stop func(), err error) {
	if s.endpoint == "" {
		return func() {}, nil
	}
	if u, err := url.Parse(s.endpoint); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return nil, fmt.Errorf("%s is not a URL such as http://collector:4317", settings.Name("otlp-endpoint"))
	}
	exporter, err := otlptracegrpc.New(ctx, otlptracegrpc.WithEndpointURL(s.endpoint))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", settings.Name("otlp-endpoint"), err)
	}
	provider := sdktrace.NewTracerProvider(
		sdktrace.WithBatcher(exporter),
		sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(1/float64(s.oneIn)))),
		sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", service), attribute.String("service.version", version.Version))))
	otel.SetTracerProvider(provider)
	otel.SetTextMapPropagator(propagation.TraceContext{})
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("cannot export traces", "error", err) }))
	enabled.Store(true)
	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			log.Warn("cannot export the last traces", "error", err)
		}
	}, nil
}

// A stream lasts for days, so each of its messages starts a trace of its own instead.
var unaryOnly = otelgrpc.WithFilter(func(rpc *stats.RPCTagInfo) bool { return !strings.HasSuffix(rpc.FullMethodName, "Stream") })

// ServerOption traces the calls that a server handles.
func ServerOption() grpc.ServerOption {
	if !enabled.Load() {
		return grpc.EmptyServerOption{}
	}
	return grpc.StatsHandler(otelgrpc.NewServerHandler(unaryOnly))
}

// DialOption traces the calls that a client makes.
func DialOption() grpc.DialOption {
	if !enabled.Load() {
		return grpc.EmptyDialOption{}
	}
	return grpc.WithStatsHandler(otelgrpc.NewClientHandler(unaryOnly))
}

// Enabled says whether traces are being exported.
func Enabled() bool { return enabled.Load() }

// Fail marks a span as failed.
func Fail(span trace.Span, err error) { span.SetStatus(codes.Error, err.Error()) }
