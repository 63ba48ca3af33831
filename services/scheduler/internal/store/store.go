// Package store holds the scheduler's SQL.
//
// Any replica writes what it reads from Kafka to the inbox. Only the leader writes the other tables,
// and each of its writes goes through a Fence.
package store

import "example.com/muster/services/internal/server/owner"

// Sweeps say what is pruned.
var Sweeps = []owner.Sweep{{Table: "jobs", Expired: "finished_at < cutoff"}}
