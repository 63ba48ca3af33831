-- +goose Up
-- The pods that a drain must wait for, beside the node's unfinished tasks.
ALTER TABLE usage.nodes ADD occupants jsonb;

CREATE OR REPLACE VIEW usage.v1_node_usage AS
SELECT backend, hostname, usage, non_workflow_usage, reported_at, coalesce(occupants, '[]') AS occupants FROM usage.nodes WHERE known;
