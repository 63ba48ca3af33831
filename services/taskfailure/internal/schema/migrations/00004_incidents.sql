-- +goose Up
-- What is wrong with each node that has had trouble.
CREATE TABLE taskfailure.node_health (
    backend     text COLLATE "C" NOT NULL,
    hostname    text COLLATE "C" NOT NULL,
    since       timestamptz NOT NULL,
    troubles    text[] NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (backend, hostname)
);

-- Spells of trouble, and removals, which end as they begin.
CREATE TABLE taskfailure.node_events (
    backend     text COLLATE "C" NOT NULL,
    hostname    text COLLATE "C" NOT NULL,
    began_at    timestamptz NOT NULL,
    kind        text NOT NULL CHECK (kind IN ('node_removed', 'node_not_ready', 'node_pressure')),
    detail      text NOT NULL,
    ended_at    timestamptz,
    recovered   boolean NOT NULL DEFAULT false,
    recorded_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (backend, hostname, began_at, detail)
);

-- Each failed attempt and, with no task, each loss of a node. Those in an incident outlive their attempt.
CREATE TABLE taskfailure.failures (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    backend       text COLLATE "C" NOT NULL,
    node          text COLLATE "C" NOT NULL,
    task_uuid     text COLLATE "C",
    retry_id      int,
    failed_at     timestamptz NOT NULL,
    -- NULL once a correction has withdrawn the failure.
    class         text,
    grave         boolean NOT NULL,
    suspicious    boolean NOT NULL DEFAULT false,
    workflow_uuid text NOT NULL DEFAULT '',
    team          text NOT NULL DEFAULT '',
    message       text NOT NULL DEFAULT '',
    gpu_hours     double precision,
    recorded_at   timestamptz NOT NULL DEFAULT now(),
    -- False until the columns below have been worked out again.
    settled       boolean NOT NULL DEFAULT false,
    node_event    text,
    node_event_at timestamptz,
    -- The time by which it is grouped; NULL if it belongs in no incident.
    grouped_at    timestamptz,
    incident_id   text COLLATE "C",
    UNIQUE (backend, task_uuid, retry_id)
);

CREATE INDEX failures_by_node ON taskfailure.failures (backend, node, failed_at);
CREATE INDEX failures_unsettled ON taskfailure.failures (backend, failed_at) WHERE NOT settled;
CREATE INDEX failures_grouped ON taskfailure.failures (backend, grouped_at) WHERE grouped_at IS NOT NULL;
CREATE INDEX failures_by_incident ON taskfailure.failures (incident_id) WHERE incident_id IS NOT NULL;

-- Everything from ended_at to gpu_hours sums up the incident's failures.
CREATE TABLE taskfailure.incidents (
    id              text COLLATE "C" PRIMARY KEY,
    backend         text COLLATE "C" NOT NULL,
    started_at      timestamptz NOT NULL,
    last_grouped_at timestamptz NOT NULL,
    ended_at        timestamptz,
    classes         text[],
    nodes           text[],
    teams           text[],
    lost_nodes      int,
    tasks           int,
    workflows       int,
    gpu_hours       double precision,
    created_at      timestamptz NOT NULL DEFAULT clock_timestamp(),
    updated_at      timestamptz NOT NULL DEFAULT now(),
    -- It has changed since it was last held against the webhooks' filters.
    is_news         boolean NOT NULL DEFAULT true
);

CREATE INDEX incidents_by_time ON taskfailure.incidents (started_at, id);
CREATE INDEX incidents_by_backend ON taskfailure.incidents (backend, last_grouped_at);
CREATE INDEX incidents_news ON taskfailure.incidents (created_at) WHERE is_news;

-- The ids of incidents that have become part of another.
CREATE TABLE taskfailure.incident_aliases (
    alias       text COLLATE "C" PRIMARY KEY,
    incident_id text COLLATE "C" NOT NULL REFERENCES taskfailure.incidents ON DELETE CASCADE
);
CREATE INDEX aliases_by_incident ON taskfailure.incident_aliases (incident_id);

CREATE TABLE taskfailure.silences (
    id         text COLLATE "C" PRIMARY KEY DEFAULT right(gen_random_uuid()::text, 12),
    backend    text COLLATE "C" NOT NULL,
    -- Empty for the whole backend.
    node       text COLLATE "C" NOT NULL,
    reason     text NOT NULL,
    created_by text NOT NULL,
    starts_at  timestamptz NOT NULL,
    ends_at    timestamptz NOT NULL
);
CREATE INDEX silences_by_backend ON taskfailure.silences (backend, ends_at);

CREATE VIEW taskfailure.unsilenced_failures AS
SELECT * FROM taskfailure.failures f
WHERE NOT EXISTS (
    SELECT FROM taskfailure.silences s
    WHERE s.backend = f.backend AND s.node IN ('', f.node)
        AND s.starts_at <= coalesce(f.grouped_at, f.failed_at) AND coalesce(f.grouped_at, f.failed_at) < s.ends_at);

CREATE OR REPLACE VIEW taskfailure.v1_tasks AS
SELECT backend, a.workflow_uuid, task_uuid, retry_id, a.node, status, exit_code, a.message, cause,
    coalesce(details ->> 'container', '') AS container,
    coalesce(details ->> 'pod_ip', '') AS pod_ip,
    coalesce(details ->> 'namespace', '') AS namespace,
    coalesce(details ->> 'pod_name', '') AS pod_name,
    coalesce(details ->> 'owner_kind', '') AS owner_kind,
    coalesce(details ->> 'owner_name', '') AS owner_name,
    coalesce(details ->> 'team', '') AS team,
    coalesce(details -> 'requests', '{}') AS requests,
    first_reported_at, started_at, finished_at, revision,
    f.class AS failure_class, f.incident_id, f.node_event, f.node_event_at
FROM taskfailure.attempts a LEFT JOIN taskfailure.failures f USING (backend, task_uuid, retry_id);

CREATE VIEW taskfailure.v1_incidents AS
SELECT id, backend, started_at, ended_at, classes, nodes, teams, lost_nodes, tasks, workflows, gpu_hours AS gpu_hours_lost,
    (SELECT true FROM taskfailure.unsilenced_failures WHERE incident_id = i.id LIMIT 1) IS NULL AS silenced
FROM taskfailure.incidents i;

CREATE VIEW taskfailure.v1_incident_aliases AS SELECT alias, incident_id FROM taskfailure.incident_aliases;

-- An incident's failed tasks, the events behind its failures, and how those ended.
CREATE VIEW taskfailure.v1_incident_events AS
SELECT incident_id, failed_at AS happened_at, 'task_failed' AS kind, node, message AS detail, task_uuid, retry_id, workflow_uuid, team,
    class AS failure_class, gpu_hours AS gpu_hours_lost, node_event, node_event_at
FROM taskfailure.failures WHERE incident_id IS NOT NULL AND task_uuid IS NOT NULL AND class IS NOT NULL
UNION ALL
SELECT DISTINCT f.incident_id, step.at, step.kind, f.node, step.detail, NULL::text COLLATE "C", NULL::int, NULL::text, NULL::text,
    NULL::text, NULL::double precision, NULL::text, NULL::timestamptz
FROM taskfailure.failures f
JOIN taskfailure.node_events e ON (e.backend, e.hostname, e.began_at, e.kind) = (f.backend, f.node, f.node_event_at, f.node_event)
CROSS JOIN LATERAL (
    SELECT e.began_at, e.kind, e.detail
    UNION ALL
    SELECT e.ended_at, 'node_recovered', e.detail WHERE e.recovered
    UNION ALL
    SELECT r.began_at, r.kind, r.detail FROM taskfailure.node_events r
    WHERE (r.backend, r.hostname, r.began_at, r.kind) = (e.backend, e.hostname, e.ended_at, 'node_removed')
) step (at, kind, detail)
WHERE f.incident_id IS NOT NULL;

CREATE VIEW taskfailure.v1_silences AS SELECT id, backend, node, reason, created_by, starts_at, ends_at FROM taskfailure.silences;

GRANT SELECT ON taskfailure.v1_incidents, taskfailure.v1_incident_aliases, taskfailure.v1_incident_events, taskfailure.v1_silences TO PUBLIC;
