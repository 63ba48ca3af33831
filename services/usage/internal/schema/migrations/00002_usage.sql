-- +goose Up
-- Only the key is indexed, and pages have room to spare, so updates stay within their page.
CREATE TABLE usage.nodes (
    backend            text COLLATE "C" NOT NULL,
    hostname           text COLLATE "C" NOT NULL,
    known              boolean NOT NULL,
    reported_at        timestamptz,
    received_at        timestamptz,
    removed_at         timestamptz,
    last_received_at   timestamptz,
    -- As of the node-change with node_revision. It only keeps a live node's row from being pruned.
    node_exists        boolean NOT NULL,
    node_revision      bigint NOT NULL,
    usage              jsonb,
    non_workflow_usage jsonb,
    PRIMARY KEY (backend, hostname)
) WITH (fillfactor = 70);

-- A node whose usage is unknown has no row here. A row does not mean that the node exists.
CREATE VIEW usage.v1_node_usage AS
SELECT backend, hostname, usage, non_workflow_usage, reported_at FROM usage.nodes WHERE known;

-- Only roles with USAGE on the schema can reach what is granted to PUBLIC.
GRANT SELECT ON usage.v1_node_usage TO PUBLIC;
