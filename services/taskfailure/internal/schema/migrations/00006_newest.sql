-- +goose Up
-- For listing newest first. Only a report that comes late changes this column.
CREATE INDEX attempts_by_age ON taskfailure.attempts (first_reported_at);
CREATE INDEX attempts_by_backend_and_age ON taskfailure.attempts (backend, first_reported_at);
