-- +goose Up
-- No report writes this column, and a row that has it is never pruned.
ALTER TABLE nodestate.nodes ADD cordon jsonb;
CREATE INDEX nodes_cordoned ON nodestate.nodes (backend, hostname) WHERE cordon IS NOT NULL;

-- Who and why, in rows of the kinds cordoned, draining and uncordoned.
ALTER TABLE nodestate.history ADD actor text, ADD reason text;

ALTER TABLE nodestate.backends ADD enforces_cordons boolean NOT NULL DEFAULT false;

CREATE VIEW nodestate.v1_cordons AS
SELECT n.backend, n.hostname, (n.cordon ->> 'time')::timestamptz AS cordoned_at, n.cordon ->> 'by' AS actor,
    n.cordon ->> 'reason' AS reason, (n.cordon -> 'drain')::boolean AS drain, coalesce(b.enforces_cordons, false) AS enforced
FROM nodestate.nodes n LEFT JOIN nodestate.backends b ON b.name = n.backend
WHERE n.cordon IS NOT NULL;

CREATE OR REPLACE VIEW nodestate.v1_nodes AS
SELECT backend, hostname, present, present AND available AS available,
    coalesce(details -> 'conditions', '[]') AS conditions,
    coalesce(details -> 'labels', '{}') AS labels,
    coalesce(details -> 'taints', '[]') AS taints,
    coalesce(details -> 'allocatable', '{}') AS allocatable,
    coalesce(details -> 'capacity', '{}') AS capacity,
    coalesce(details -> 'condition_details', '[]') AS condition_details,
    coalesce(details ->> 'provider_id', '') AS provider_id,
    details ? 'scaling_down' AS scaling_down,
    coalesce(details -> 'invalid_quantities', '[]') AS invalid_quantities,
    reported_at, removed_at, removal_reason, revision,
    cordon IS NOT NULL AS cordoned,
    coalesce(details #>> '{labels,nvidia.com/gpu.product}', '') AS gpu_model,
    CASE
        WHEN NOT present THEN 'removed'
        WHEN backend IN (SELECT name FROM nodestate.backends WHERE NOT online) THEN 'stale'
        WHEN unready THEN 'unavailable'
        WHEN cordon IS NOT NULL OR details @? '$.taints[*] ? (@.key == "node.kubernetes.io/unschedulable")' THEN 'cordoned'
        WHEN NOT available THEN 'unavailable'
        ELSE 'available'
    END AS state
FROM nodestate.nodes;

CREATE OR REPLACE VIEW nodestate.v1_node_history AS
SELECT backend, hostname, changed_at, revision, kind, removal_reason, available, unready, scaling_down,
    coalesce(summary::jsonb -> 'conditions', '[]') AS conditions,
    coalesce(summary::jsonb -> 'condition_details', '[]') AS condition_details,
    coalesce(summary::jsonb -> 'allocatable', '{}') AS allocatable,
    actor, reason
FROM nodestate.history;

GRANT SELECT ON nodestate.v1_cordons TO PUBLIC;
