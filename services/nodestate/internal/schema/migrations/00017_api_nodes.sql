-- +goose Up
-- What api's sums need of each node, and how api finds the rows that have changed since it last read them.
-- It repeats parts of v1_nodes and v1_node_pools. Unlike those, an api_ view is no promise to users.
CREATE VIEW nodestate.api_nodes AS
SELECT backend, hostname, present AS live, n.ctid AS place, n.xmin AS writer, revision AS version,
    -- A backend goes offline without any write to its nodes, so this state is never 'stale'.
    CASE
        WHEN unready THEN 'unavailable'
        WHEN cordon IS NOT NULL OR details @? '$.taints[*] ? (@.key == "node.kubernetes.io/unschedulable")' THEN 'cordoned'
        WHEN NOT available THEN 'unavailable'
        ELSE 'available'
    END AS state,
    available OR coalesce(details -> 'conditions' @> '["Ready"]', false) AS ready,
    cordon IS NOT NULL AS has_cordon,
    coalesce(details -> 'labels', '{}') AS labels,
    coalesce(details -> 'taints', '[]') AS taints,
    coalesce(details -> 'allocatable', '{}') AS allocatable,
    coalesce(gpus ->> 'model', details #>> '{labels,nvidia.com/gpu.product}', '') AS gpu_model,
    coalesce((gpus -> 'installed')::float8, 0) AS gpus,
    CASE WHEN NOT gpus ? 'unreadable' THEN coalesce((gpus -> 'allocatable')::float8, 0) END AS allocatable_gpus,
    coalesce(gpus ->> 'division', '') AS gpu_division,
    ARRAY(
        SELECT p.pool || '/' || p.name FROM nodestate.platforms p
        WHERE (p.backends IS NULL OR n.backend = ANY (p.backends)) AND n.details @@ p.selector AND NOT n.details @? p.untolerated
    ) AS platforms
FROM nodestate.nodes n;

-- One row: all that can change a node's part in the sums while its revision stays the same.
CREATE VIEW nodestate.api_node_context AS
SELECT ARRAY(SELECT name FROM nodestate.backends WHERE NOT online) AS offline_backends,
    md5(ARRAY(SELECT (name, updated_at) FROM nodestate.pools ORDER BY name)::text) AS pools_digest,
    coalesce((SELECT (due_at, cursor)::text FROM nodestate.chores WHERE name = 'recount GPUs'), '') AS recount_progress;

GRANT SELECT ON nodestate.api_nodes, nodestate.api_node_context TO PUBLIC;
