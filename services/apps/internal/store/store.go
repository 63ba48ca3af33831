// Package store holds the SQL of apps.
package store

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/server/owner"
)

// Sweeps say what is pruned.
var Sweeps = []owner.Sweep{{Table: "messages", Expired: "coalesce(delivered_at, expires_at) < cutoff"}}

// message is a protobuf message in a bytea column.
type message struct{ m proto.Message }

// ScanBytes implements pgtype.BytesScanner.
func (c message) ScanBytes(encoded []byte) error {
	if err := proto.Unmarshal(encoded, c.m); err != nil {
		return fmt.Errorf("a stored %s: %w", proto.MessageName(c.m), err)
	}
	return nil
}

// BytesValue implements pgtype.BytesValuer.
func (c message) BytesValue() ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend([]byte{}, c.m)
}

// WithoutSecrets copies a workload, less what may be secret in it.
func WithoutSecrets(w *musterv1.Workload) *musterv1.Workload {
	if w == nil {
		return nil
	}
	return &musterv1.Workload{Command: w.GetCommand(), Image: w.GetImage(), Namespace: w.GetNamespace()}
}
