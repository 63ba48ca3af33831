-- +goose Up
-- Since when the attempt has been known to be on a node that was removed before it came.
ALTER TABLE taskfailure.attempts ADD awaiting_node_since timestamptz;
CREATE INDEX attempts_awaiting_node ON taskfailure.attempts (backend, node) WHERE awaiting_node_since IS NOT NULL;

CREATE TABLE taskfailure.inventory_parts (
    backend      text COLLATE "C" NOT NULL,
    inventory_id text COLLATE "C" NOT NULL,
    number       int NOT NULL,
    count        int NOT NULL,
    taken_at     timestamptz NOT NULL,
    restamped    boolean NOT NULL,
    vouched      boolean NOT NULL,
    entries      text[] NOT NULL,
    size         int GENERATED ALWAYS AS (cardinality(entries)) STORED,
    arrived_at   timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (backend, inventory_id, number)
);

-- The newest task inventory of each backend, for reports that come after it but are older.
CREATE TABLE taskfailure.inventories (
    backend      text COLLATE "C" PRIMARY KEY,
    taken_at     timestamptz NOT NULL,
    inventory_id text NOT NULL,
    -- Each is a task's uuid, a slash and a retry id.
    attempts     text[] NOT NULL
);

-- Pod events and conditions. They may come before their attempt, so they are matched when read.
CREATE TABLE taskfailure.events (
    backend     text COLLATE "C" NOT NULL,
    -- A task's uuid, a slash and a retry id; or, where only that is known, a pod's name.
    subject     text COLLATE "C" NOT NULL,
    identity    text COLLATE "C" NOT NULL,
    happened_at timestamptz NOT NULL,
    condition   text NOT NULL,
    reason      text NOT NULL,
    message     text NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (backend, subject, identity)
);

-- OSMO names a pod after its workflow and task, the same for every retry. Such an event belongs to
-- the last retry that had begun by then. Kubernetes gives event times in whole seconds.
CREATE VIEW taskfailure.v1_task_events AS
SELECT a.backend, a.task_uuid, a.retry_id, e.happened_at, e.identity, e.condition, e.reason, e.message
FROM taskfailure.attempts a
JOIN taskfailure.events e ON e.backend = a.backend AND e.subject = ANY(ARRAY[
    a.task_uuid || '/' || a.retry_id,
    coalesce(a.details ->> 'pod_name', left(a.workflow_uuid, 16) || '-' || left(a.task_uuid, 16))])
WHERE strpos(e.subject, '/') > 0 OR a.retry_id = (
    SELECT coalesce(max(s.retry_id) FILTER (WHERE date_trunc('second', s.first_reported_at) <= e.happened_at), min(s.retry_id))
    FROM taskfailure.attempts s WHERE (s.backend, s.task_uuid) = (a.backend, a.task_uuid));

GRANT SELECT ON taskfailure.v1_task_events TO PUBLIC;
