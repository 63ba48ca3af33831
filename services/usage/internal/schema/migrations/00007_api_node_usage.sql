-- +goose Up
-- Each node's usage, and how api finds the rows that have changed since it last read them. Unlike a view
-- named v1_, it is no promise to users.
CREATE VIEW usage.api_node_usage AS
SELECT backend, hostname, known AS live, ctid AS place, xmin AS writer,
    (date_part('epoch', coalesce(received_at, reported_at)) * 1e6::float8)::bigint AS version,
    usage, non_workflow_usage
FROM usage.nodes;

GRANT SELECT ON usage.api_node_usage TO PUBLIC;
