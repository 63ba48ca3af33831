-- +goose Up
-- The evidence is the truth about an attempt. The other columns are derived from it, for reading.
CREATE TABLE taskfailure.attempts (
    backend           text COLLATE "C" NOT NULL,
    task_uuid         text COLLATE "C" NOT NULL,
    retry_id          int NOT NULL,
    workflow_uuid     text COLLATE "C" NOT NULL,
    node              text COLLATE "C" NOT NULL,
    status            text NOT NULL,
    exit_code         int,
    cause             text NOT NULL,
    message           text NOT NULL,
    -- The pod's name, owner, team, requests and so on.
    details           jsonb NOT NULL,
    first_reported_at timestamptz NOT NULL,
    placed_at         timestamptz,
    started_at        timestamptz,
    last_reported_at  timestamptz NOT NULL,
    finished_at       timestamptz,
    last_received_at  timestamptz NOT NULL,
    -- When, by the database's clock, the attempt was first known to be on its node.
    placed_seen_at    timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- Since when a loss has been waiting for the tasks topic to be read.
    doubted_at        timestamptz,
    revision          bigint NOT NULL,
    -- No query looks inside it, and json is quicker to write than jsonb.
    evidence          json NOT NULL,
    PRIMARY KEY (backend, task_uuid, retry_id),
    CONSTRAINT finished_has_time CHECK ((finished_at IS NULL) = (status IN ('SCHEDULING', 'INITIALIZING', 'RUNNING')))
) WITH (fillfactor = 85);

CREATE INDEX attempts_by_node ON taskfailure.attempts (backend, node);
CREATE INDEX attempts_by_workflow ON taskfailure.attempts (workflow_uuid);
CREATE INDEX attempts_unfinished ON taskfailure.attempts (backend, task_uuid, retry_id) WHERE finished_at IS NULL;
CREATE INDEX attempts_in_doubt ON taskfailure.attempts (doubted_at) WHERE doubted_at IS NOT NULL;

-- Every removal that node-state has announced.
CREATE TABLE taskfailure.removals (
    backend     text COLLATE "C" NOT NULL,
    hostname    text COLLATE "C" NOT NULL,
    removed_at  timestamptz NOT NULL,
    reason      text NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (backend, hostname, removed_at)
);

CREATE VIEW taskfailure.v1_tasks AS
SELECT backend, workflow_uuid, task_uuid, retry_id, node, status, exit_code, message, cause,
    coalesce(details ->> 'container', '') AS container,
    coalesce(details ->> 'pod_ip', '') AS pod_ip,
    coalesce(details ->> 'namespace', '') AS namespace,
    coalesce(details ->> 'pod_name', '') AS pod_name,
    coalesce(details ->> 'owner_kind', '') AS owner_kind,
    coalesce(details ->> 'owner_name', '') AS owner_name,
    coalesce(details ->> 'team', '') AS team,
    coalesce(details -> 'requests', '{}') AS requests,
    first_reported_at, started_at, finished_at, revision
FROM taskfailure.attempts;

-- Only roles with USAGE on the schema can reach what is granted to PUBLIC.
GRANT SELECT ON taskfailure.v1_tasks TO PUBLIC;
