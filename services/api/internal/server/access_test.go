package server

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	musterv1 "example.com/muster/proto/muster/v1"
)

func TestTheAuditLogLeavesOutSecretFields(t *testing.T) {
	message := &musterv1.CreateTokenResponse{Token: &musterv1.Token{Id: "id"}, Secret: "secret"}
	if got := withoutSecrets(message); got != `{"token":{"id":"id"}}` || message.GetSecret() != "secret" {
		t.Errorf("got %s, and left the message as %v", got, message)
	}
}

func TestALargeBodyIsRefused(t *testing.T) {
	req := httptest.NewRequest(http.MethodPost, "/v1/republish", strings.NewReader(strings.Repeat(" ", maxRequestBytes+1)))
	req.Header.Set("Content-Type", "application/json")
	answer := httptest.NewRecorder()
	(&browserGuard{next: http.NotFoundHandler()}).ServeHTTP(answer, req)
	if answer.Code != http.StatusRequestEntityTooLarge {
		t.Errorf("got %d %s", answer.Code, answer.Body)
	}
}
