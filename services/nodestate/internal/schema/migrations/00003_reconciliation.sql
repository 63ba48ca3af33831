-- +goose Up
ALTER TABLE nodestate.backends
    ADD last_heard_at   timestamptz NOT NULL DEFAULT now(),
    ADD online          boolean NOT NULL DEFAULT true,
    -- When online last changed.
    ADD online_since    timestamptz NOT NULL DEFAULT now(),
    ADD clock_skew      interval,
    ADD restamped_at    timestamptz,
    -- When so many nodes were last seen unready that none of them was counted as dead.
    ADD mass_unready_at timestamptz,
    ADD condition_rules jsonb,
    ADD retired_at      timestamptz;

CREATE INDEX nodes_unready ON nodestate.nodes (backend) WHERE present AND unready;

-- Each run of a gateway, which has been accepting reports without a break from first_seen_at.
CREATE TABLE nodestate.gateways (
    run_id        text PRIMARY KEY,
    beat_at       timestamptz NOT NULL,
    beat_interval interval NOT NULL,
    first_seen_at timestamptz NOT NULL DEFAULT now(),
    last_seen_at  timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 20);

-- One row: node-state has kept up with its topics from since until checked_at.
CREATE TABLE nodestate.reading (
    since      timestamptz NOT NULL,
    checked_at timestamptz NOT NULL
);
INSERT INTO nodestate.reading VALUES ('epoch', 'epoch');

-- The latest time that a consumer of each topic found records missing from it.
CREATE TABLE nodestate.losses (
    topic      text PRIMARY KEY,
    noticed_at timestamptz NOT NULL
);

CREATE TABLE nodestate.inventory_parts (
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

-- The latest inventories of each backend. Applied ones also remove nodes whose report comes late.
CREATE TABLE nodestate.inventories (
    backend      text COLLATE "C" NOT NULL,
    taken_at     timestamptz NOT NULL,
    inventory_id text NOT NULL,
    state        text NOT NULL CHECK (state IN ('applied', 'held', 'dropped')),
    reason       text NOT NULL,
    hostnames    text[] NOT NULL,
    would_remove int NOT NULL,
    PRIMARY KEY (backend, taken_at)
);

CREATE TABLE nodestate.agent_logs (
    backend       text COLLATE "C" NOT NULL,
    identity      text COLLATE "C" NOT NULL,
    logged_at     timestamptz NOT NULL,
    level         text NOT NULL,
    text          text NOT NULL,
    workflow_uuid text NOT NULL,
    PRIMARY KEY (backend, identity)
);

CREATE VIEW nodestate.v1_backends AS
SELECT b.name, b.online, b.last_heard_at, b.agent_version, b.k8s_uid, b.k8s_namespace, b.refused_k8s_uid,
    b.clock_skew, b.restamped_at, coalesce(b.condition_rules, '{"Ready": "True"}') AS condition_rules, b.retired_at,
    held.taken_at AS held_inventory_at, cardinality(held.hostnames) AS held_inventory_listed,
    held.would_remove AS held_inventory_would_remove
FROM nodestate.backends b
LEFT JOIN LATERAL (
    SELECT * FROM nodestate.inventories i WHERE i.backend = b.name AND i.state = 'held' ORDER BY taken_at DESC LIMIT 1
) held ON true;

CREATE VIEW nodestate.v1_agent_logs AS SELECT backend, logged_at, identity, level, text, workflow_uuid FROM nodestate.agent_logs;

GRANT SELECT ON nodestate.v1_backends, nodestate.v1_agent_logs TO PUBLIC;
