package pipeline

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestWithoutKafkaItNamesTheSetting(t *testing.T) {
	server := New(nil)
	defer server.Close()
	_, lagErr := server.GetLag(t.Context(), nil)
	_, lettersErr := server.ListRecentDeadLetters(t.Context(), nil)
	for _, err := range []error{lagErr, lettersErr} {
		if status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), "--kafka-brokers") {
			t.Errorf("got %v, want FailedPrecondition naming --kafka-brokers", err)
		}
	}
}
