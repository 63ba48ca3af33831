-- +goose Up
-- Each node's episodes, as node-state has announced them. NodeEpisode explains the columns.
CREATE TABLE taskfailure.episodes (
    backend      text COLLATE "C" NOT NULL,
    hostname     text COLLATE "C" NOT NULL,
    condition    text COLLATE "C" NOT NULL,
    began_at     timestamptz NOT NULL,
    kind         text NOT NULL,
    event        text NOT NULL,
    ended_at     timestamptz,
    recovered_at timestamptz,
    down_at      timestamptz,
    ready_at     timestamptz,
    removed_at   timestamptz,
    removal      text,
    -- In nanoseconds.
    grace        bigint NOT NULL DEFAULT 0,
    -- The row stays, so that a repeat of an earlier change cannot bring the episode back.
    withdrawn    boolean NOT NULL DEFAULT false,
    revision     bigint NOT NULL DEFAULT 0,
    -- When its row in failures is to be brought up to date; NULL once it has been.
    due_at       timestamptz,
    recorded_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (backend, hostname, condition, began_at)
);
CREATE INDEX episodes_due ON taskfailure.episodes (backend, due_at) WHERE due_at IS NOT NULL;

-- Spells that are still open end here. If one goes on, node-state announces it at its next change.
INSERT INTO taskfailure.episodes (backend, hostname, condition, began_at, kind, event, ended_at, recovered_at, down_at, ready_at,
    removed_at, removal, recorded_at)
SELECT e.backend, e.hostname, CASE WHEN e.kind = 'node_pressure' THEN e.detail ELSE '' END, e.began_at,
    CASE WHEN e.kind = 'node_pressure' THEN 'pressure'
        WHEN EXISTS (SELECT FROM taskfailure.failures f
            WHERE (f.backend, f.node, f.failed_at) = (e.backend, e.hostname, e.began_at) AND (f.task_uuid IS NULL OR f.incident_id IS NOT NULL))
        THEN 'fault' ELSE 'planned' END,
    e.kind, coalesce(e.ended_at, now()), CASE WHEN e.recovered THEN e.ended_at END,
    CASE WHEN e.kind <> 'node_pressure' THEN e.began_at END, CASE WHEN e.kind <> 'node_pressure' THEN coalesce(e.ended_at, now()) END,
    r.began_at, r.detail, e.recorded_at
FROM taskfailure.node_events e
LEFT JOIN taskfailure.node_events r ON (r.backend, r.hostname, r.began_at, r.kind) = (e.backend, e.hostname, e.ended_at, 'node_removed')
WHERE e.kind <> 'node_removed' OR NOT EXISTS (
    SELECT FROM taskfailure.node_events spell
    WHERE (spell.backend, spell.hostname, spell.ended_at, spell.kind) = (e.backend, e.hostname, e.began_at, 'node_not_ready'))
ON CONFLICT DO NOTHING;

-- The class is now part of what readers have been told.
UPDATE taskfailure.attempts a SET evidence = jsonb_set(a.evidence::jsonb, '{blame}', jsonb_build_object('class', f.class))::json
FROM taskfailure.failures f WHERE (f.backend, f.task_uuid, f.retry_id) = (a.backend, a.task_uuid, a.retry_id) AND f.class IS NOT NULL;
CREATE INDEX attempts_vanished ON taskfailure.attempts (backend) WHERE cause = 'pod_vanished';

ALTER TABLE taskfailure.failures
    -- An incident.When: how the failure counts against its node.
    ADD counts smallint NOT NULL DEFAULT 0,
    ADD image text NOT NULL DEFAULT '',
    ADD workload text NOT NULL DEFAULT '';
UPDATE taskfailure.failures SET counts = CASE WHEN class = 'task' THEN 2 ELSE 3 END
WHERE suspicious AND coalesce(node_event, 'node_pressure') = 'node_pressure';
UPDATE taskfailure.failures SET grouped_at = failed_at WHERE grave AND grouped_at IS NULL AND NOT settled;
DELETE FROM taskfailure.failures f USING taskfailure.failures twin
WHERE f.task_uuid IS NULL AND twin.task_uuid IS NULL AND (f.backend, f.node, f.failed_at) = (twin.backend, twin.node, twin.failed_at) AND f.id > twin.id;
CREATE INDEX failures_by_episode ON taskfailure.failures (backend, node, node_event_at) WHERE task_uuid IS NOT NULL AND incident_id IS NOT NULL;
CREATE UNIQUE INDEX failures_of_nodes ON taskfailure.failures (backend, node, failed_at) WHERE task_uuid IS NULL;

ALTER TABLE taskfailure.incidents ADD workloads text[] NOT NULL DEFAULT '{}', ADD resolved_at timestamptz;

-- The last moment at which the node's record called for the flag. If it is NULL, the flag is never withdrawn.
ALTER TABLE taskfailure.flags ADD earned_at timestamptz;
-- When a person last cleared it. Only later failures count.
ALTER TABLE taskfailure.flags ADD forgiven_at timestamptz;
UPDATE taskfailure.flags SET forgiven_at = cleared_at;

ALTER TABLE taskfailure.webhooks ADD routing_key text NOT NULL DEFAULT '';

-- What each webhook has been told of each incident. It outlives a withdrawn incident until that has been told too.
CREATE TABLE taskfailure.told (
    webhook     text COLLATE "C" NOT NULL REFERENCES taskfailure.webhooks ON DELETE CASCADE,
    incident_id text COLLATE "C" NOT NULL,
    nodes       text[] NOT NULL,
    teams       text[] NOT NULL,
    resolved    boolean NOT NULL DEFAULT false,
    messages    int NOT NULL,
    -- The incident as it last was, as protobuf.
    incident    bytea,
    told_at     timestamptz NOT NULL DEFAULT now(),
    -- When to look for news; NULL while the incident has not changed.
    due_at      timestamptz,
    PRIMARY KEY (incident_id, webhook)
);
CREATE INDEX told_due ON taskfailure.told (due_at) WHERE due_at IS NOT NULL;
INSERT INTO taskfailure.told (webhook, incident_id, nodes, teams, messages, told_at)
SELECT d.webhook, i.id, i.nodes, i.teams, 1, d.created_at FROM taskfailure.deliveries d JOIN taskfailure.incidents i ON i.id = d.incident_id
ON CONFLICT DO NOTHING;

-- A webhook's messages about one incident are sent in order. The payload is protobuf.
ALTER TABLE taskfailure.deliveries DROP CONSTRAINT deliveries_incident_id_fkey,
    ADD number bigint GENERATED ALWAYS AS IDENTITY, ADD type text NOT NULL DEFAULT 'incident.opened', ADD payload bytea NOT NULL DEFAULT '';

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
    f.class AS failure_class, f.incident_id, f.node_event, f.node_event_at,
    (details ->> 'placed_at')::timestamptz AS placed_at,
    (details ->> 'deletion_began_at')::timestamptz AS deletion_began_at,
    coalesce((details ->> 'restarts')::int, 0) AS restarts,
    coalesce(details ->> 'reason', '') AS reason,
    coalesce(details ->> 'image', '') AS image
FROM taskfailure.attempts a LEFT JOIN taskfailure.failures f USING (backend, task_uuid, retry_id);

-- The old view holds on to columns that are dropped below, and v1_incidents holds on to it.
ALTER VIEW taskfailure.unsilenced_failures RENAME TO unsilenced_failures_before;
CREATE VIEW taskfailure.unsilenced_failures AS
SELECT backend, node, task_uuid, failed_at, class, counts, workflow_uuid, team, image, incident_id FROM taskfailure.failures f
WHERE NOT EXISTS (
    SELECT FROM taskfailure.silences s
    WHERE s.backend = f.backend AND s.node IN ('', f.node)
        AND s.starts_at <= coalesce(f.grouped_at, f.failed_at) AND coalesce(f.grouped_at, f.failed_at) < s.ends_at);

CREATE OR REPLACE VIEW taskfailure.v1_incidents AS
SELECT id, backend, started_at, ended_at, classes, nodes, teams, lost_nodes, tasks, workflows, gpu_hours AS gpu_hours_lost,
    (SELECT true FROM taskfailure.unsilenced_failures WHERE incident_id = i.id LIMIT 1) IS NULL AS silenced,
    workloads, resolved_at
FROM taskfailure.incidents i;

-- The episode behind each failure that is in an incident.
CREATE VIEW taskfailure.incident_episodes AS
SELECT f.incident_id, e.hostname, e.condition, e.began_at, e.event, e.recovered_at, e.down_at, e.removed_at, e.removal
FROM taskfailure.failures f,
    -- The whole key is spelled out, or a plan made without statistics reads all of the node's episodes for each failure.
    unnest(CASE WHEN f.node_event = 'node_pressure' THEN '{DiskPressure,MemoryPressure,PIDPressure}'::text[] ELSE '{""}' END) c (condition),
    LATERAL (
        SELECT * FROM taskfailure.episodes e
        WHERE (e.backend, e.hostname, e.condition, e.began_at) = (f.backend, f.node, c.condition, f.node_event_at) AND NOT e.withdrawn OFFSET 0) e
WHERE f.incident_id IS NOT NULL;

CREATE OR REPLACE VIEW taskfailure.v1_incident_events AS
SELECT incident_id, failed_at AS happened_at, 'task_failed' AS kind, node, message AS detail, task_uuid, retry_id, workflow_uuid, team,
    class AS failure_class, gpu_hours AS gpu_hours_lost, node_event, node_event_at, workload
FROM taskfailure.failures WHERE incident_id IS NOT NULL AND task_uuid IS NOT NULL AND class IS NOT NULL
UNION ALL
SELECT DISTINCT e.incident_id, step.at, step.kind, e.hostname, step.detail COLLATE "default", NULL::text COLLATE "C", NULL::int, NULL::text,
    NULL::text, NULL::text, NULL::double precision, NULL::text, NULL::timestamptz, NULL::text
FROM taskfailure.incident_episodes e,
LATERAL (SELECT CASE WHEN e.event = 'node_not_ready' THEN 'NotReady' ELSE e.condition END) trouble (name),
LATERAL (
    SELECT e.began_at, e.event, trouble.name WHERE e.event <> 'node_removed'
    UNION ALL
    SELECT e.down_at, 'node_not_ready', 'NotReady' WHERE e.event = 'node_lost_gpus' AND e.down_at < coalesce(e.removed_at, 'infinity')
    UNION ALL
    SELECT e.removed_at, 'node_removed', e.removal WHERE e.removal IS NOT NULL
    UNION ALL
    SELECT e.recovered_at, 'node_recovered', trouble.name WHERE e.recovered_at IS NOT NULL
) step (at, kind, detail);

DROP VIEW taskfailure.unsilenced_failures_before;
ALTER TABLE taskfailure.failures DROP grave, DROP suspicious;
DROP TABLE taskfailure.node_events, taskfailure.node_health;
