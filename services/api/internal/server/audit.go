package server

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/base/auth"
	"example.com/muster/services/internal/base/retry"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/registry"
)

const (
	maxAuditedRequest = 64 << 10
	maxAuditedError   = 2 << 10
	closeEntryTimeout = 5 * time.Second
)

// An auditor opens an entry in the audit log before each change. If it cannot, the change is not tried.
type auditor struct {
	nodeState musterv1.NodeStateServiceClient
	log       *slog.Logger
}

// open returns the function that closes the entry with the change's result.
func (a auditor) open(ctx context.Context, caller auth.Caller, action string, request proto.Message) (func(error), error) {
	entry := &musterv1.AuditEntry{
		Caller:  safetext.Clean(caller.Name),
		Role:    string(caller.Role),
		Action:  action,
		Request: auditText(withoutSecrets(request), maxAuditedRequest),
	}
	if about, ok := request.(interface{ GetBackend() string }); ok {
		entry.Backend = auditText(about.GetBackend(), report.MaxNameBytes)
	}
	opened, err := forward(ctx, registry.NodeState, a.nodeState.OpenAuditEntry, &musterv1.OpenAuditEntryRequest{Entry: entry})
	if err != nil {
		return nil, status.Errorf(codes.Unavailable,
			"nothing was changed, as the audit log cannot be written: %s", status.Convert(err).Message())
	}
	return func(result error) {
		outcome := status.Convert(result)
		closing := &musterv1.CloseAuditEntryRequest{
			Id:      opened.GetId(),
			Outcome: code.Code(outcome.Code()).String(),
			Error:   auditText(outcome.Message(), maxAuditedError),
		}
		a.log.Info("a change was asked for", "entry", closing.GetId(), "caller", entry.GetCaller(), "action", action,
			"backend", entry.GetBackend(), "outcome", closing.GetOutcome())
		// The caller may have given up, and the outcome matters all the same.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeEntryTimeout)
		defer cancel()
		err := retry.Forever(ctx, a.log, "close an audit entry", func() error {
			_, err := a.nodeState.CloseAuditEntry(ctx, closing)
			return err
		})
		if err != nil {
			a.log.Error("an audit entry stays pending", "entry", closing.GetId(), "outcome", closing.GetOutcome())
		}
	}, nil
}

func auditText(text string, limit int) string {
	return safetext.Shorten(safetext.Clean(auth.Redact(text)), limit)
}

// withoutSecrets gives a request as JSON, less every field that is marked debug_redact.
func withoutSecrets(request proto.Message) string {
	request = proto.Clone(request)
	_ = protorange.Range(request.ProtoReflect(), func(path protopath.Values) error { // It fails only if this does.
		if message, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok {
			message.Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
				if options, _ := field.Options().(*descriptorpb.FieldOptions); options.GetDebugRedact() {
					message.Clear(field)
				}
				return true
			})
		}
		return nil
	})
	encoded, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(request)
	var compact bytes.Buffer
	if err != nil || json.Compact(&compact, encoded) != nil {
		// JSON has no form for a time that is out of range, which gRPC can carry.
		return fmt.Sprint(request)
	}
	return compact.String()
}
