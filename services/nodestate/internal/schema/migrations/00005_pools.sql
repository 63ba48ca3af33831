-- +goose Up
CREATE TABLE nodestate.pools (
    name       text COLLATE "C" PRIMARY KEY,
    -- A muster.v1.Pool.
    definition jsonb NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now(),
    updated_by text NOT NULL
);

-- Each pool's definition, in the form that nodes are matched against.
CREATE TABLE nodestate.platforms (
    pool        text COLLATE "C" NOT NULL REFERENCES nodestate.pools ON DELETE CASCADE,
    name        text COLLATE "C" NOT NULL,
    -- NULL for every backend.
    backends    text[] COLLATE "C",
    -- True of the details of a node whose labels are selected.
    selector    jsonpath NOT NULL,
    -- Finds the taints that keep a node out.
    untolerated jsonpath NOT NULL,
    PRIMARY KEY (pool, name)
);

CREATE VIEW nodestate.v1_pools AS SELECT name, definition, updated_at, updated_by FROM nodestate.pools;

-- Membership is not stored, so it never lags behind a pool or a label, and costs a report nothing.
CREATE VIEW nodestate.v1_node_pools AS
SELECT n.backend, n.hostname, p.pool, p.name AS platform
FROM nodestate.nodes n
JOIN nodestate.platforms p ON (p.backends IS NULL OR n.backend = ANY (p.backends))
    AND n.details @@ p.selector AND NOT n.details @? p.untolerated
WHERE n.present;

GRANT SELECT ON nodestate.v1_pools, nodestate.v1_node_pools TO PUBLIC;
