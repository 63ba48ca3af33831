// Package service is what every Muster service has in common: settings, logs, probes, metrics and
// a clean stop. It runs one service as a process, or all of them together in the trial mode.
package service

import (
	"context"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	grpchealth "google.golang.org/grpc/health"

	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/health"
	"example.com/muster/services/internal/storage/database"
	"example.com/muster/services/internal/storage/kafka"
)

// The names of the services that own tables.
const (
	NodeState   = "node-state"
	Usage       = "usage"
	TaskFailure = "task-failure"
	Scheduler   = "scheduler"
	Apps        = "apps"
)

// Reads holds the topics that each owner consumes.
var Reads = map[string][]kafka.Topic{
	NodeState:   {kafka.Nodes, kafka.Backends},
	Usage:       {kafka.Usage, kafka.NodeChanges, kafka.TaskChanges},
	TaskFailure: {kafka.Tasks, kafka.NodeChanges},
	Scheduler:   {kafka.NodeChanges, kafka.Usage, kafka.TaskChanges},
}

// Optional lists the services that an installation may do without.
var Optional = []string{Scheduler, Apps}

// A Definition says what a service needs and how to run it.
type Definition struct {
	Name    string
	Summary string
	// The default addresses. A service with no GRPCAddr serves no RPCs.
	GRPCAddr, HTTPAddr string

	UsesKafka, UsesPostgres bool
	// InspectsKafka is set for a service that works without Kafka, and reads it if given brokers.
	InspectsKafka bool
	// Schema and Migrations are set for a service that owns tables.
	Schema     string
	Migrations fs.FS
	// ServesAPI is set for a service whose HTTP port has more than probes and metrics.
	ServesAPI bool
	// Calls names the services whose RPCs it uses.
	Calls []string

	// Bind declares the service's own flags, and returns the function that runs it with their values.
	Bind func(*pflag.FlagSet) RunFunc
}

// A RunFunc runs a service until ctx ends. It waits out any outage, so an error is fatal.
type RunFunc func(ctx context.Context, env *Env) error

// Env is what a running service is given.
type Env struct {
	Definition
	Common
	Log     *slog.Logger
	Metrics prometheus.Registerer
	Health  *health.Registry
	// Started is to be called once the service has added its routes and checks.
	Started func()

	Kafka *kafka.Cluster
	DB    *database.DB
	Peers map[string]grpc.ClientConnInterface

	Listener net.Listener
	Routes   *http.ServeMux
	// RoutesOnLoopback says that only this host can reach Routes.
	RoutesOnLoopback bool

	// ServiceTokens is nil while authentication is off.
	ServiceTokens *auth.Secrets
	// JobTokens is nil unless they are what guards the running of commands.
	JobTokens *auth.Secrets
	security  Security
	serving   *grpchealth.Server
	// beside has the gRPC port's HTTP/1.1 connections, and besideRoutes serves them.
	beside       *handover
	besideRoutes http.Handler
}

// Common holds the settings that several services must agree on.
type Common struct {
	MaxAhead time.Duration
	Profiles bool
}

// DeadLetterCounter registers the count of what this service has dead-lettered.
func (e *Env) DeadLetterCounter() prometheus.Counter {
	return promauto.With(e.Metrics).NewCounter(prometheus.CounterOpts{
		Name: "muster_dead_letters_total", Help: "Messages and records sent to the dead-letters topic.",
	})
}
