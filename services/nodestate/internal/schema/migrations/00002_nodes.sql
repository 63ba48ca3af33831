-- +goose Up
CREATE TABLE nodestate.backends (
    name                  text COLLATE "C" PRIMARY KEY,
    created_at            timestamptz NOT NULL DEFAULT now(),
    -- Empty until an agent registers.
    k8s_uid               text NOT NULL DEFAULT '',
    -- The last other cluster that asked for this name.
    refused_k8s_uid       text NOT NULL DEFAULT '',
    k8s_namespace         text NOT NULL DEFAULT '',
    agent_version         text NOT NULL DEFAULT '',
    node_condition_prefix text NOT NULL DEFAULT ''
) WITH (fillfactor = 50);

-- A removed node keeps its row, so that an older report cannot revive it. Nothing that a routine
-- report changes is indexed, and pages have room to spare, so updates stay within their page.
CREATE TABLE nodestate.nodes (
    backend          text COLLATE "C" NOT NULL,
    hostname         text COLLATE "C" NOT NULL,
    -- The log leaves out the start that a row shares with its last version, so the times come after this.
    details          jsonb NOT NULL,
    present          boolean NOT NULL,
    available        boolean NOT NULL,
    unready          boolean NOT NULL,
    -- When, by the database's clock, present or unready last changed.
    state_since      timestamptz NOT NULL DEFAULT clock_timestamp(),
    reported_at      timestamptz,
    received_at      timestamptz,
    last_received_at timestamptz NOT NULL,
    removed_at       timestamptz,
    removal_reason   text,
    has_removals     boolean NOT NULL,
    revision         bigint NOT NULL,
    digest           uuid NOT NULL,
    PRIMARY KEY (backend, hostname),
    CONSTRAINT present_unless_removed CHECK (present = (removed_at IS NULL))
) WITH (fillfactor = 70, toast_tuple_target = 4000);

CREATE TABLE nodestate.removals (
    backend      text COLLATE "C" NOT NULL,
    hostname     text COLLATE "C" NOT NULL,
    removed_at   timestamptz NOT NULL,
    received_at  timestamptz,
    reason       text NOT NULL,
    message_uuid text NOT NULL,
    restamped    boolean NOT NULL,
    recorded_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (backend, hostname, removed_at)
);

-- Each row describes the node after a change. It outlives the node.
CREATE TABLE nodestate.history (
    backend        text COLLATE "C" NOT NULL,
    hostname       text COLLATE "C" NOT NULL,
    changed_at     timestamptz NOT NULL,
    revision       bigint NOT NULL,
    kind           text NOT NULL,
    removal_reason text,
    available      boolean NOT NULL,
    unready        boolean NOT NULL,
    scaling_down   boolean NOT NULL,
    -- The conditions and allocatable resources. It is seldom read, and json is quicker to write than jsonb.
    summary        json NOT NULL,
    recorded_at    timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (backend, hostname, changed_at, revision)
);

CREATE VIEW nodestate.v1_nodes AS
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
    reported_at, removed_at, removal_reason, revision
FROM nodestate.nodes;

CREATE VIEW nodestate.v1_node_history AS
SELECT backend, hostname, changed_at, revision, kind, removal_reason, available, unready, scaling_down,
    coalesce(summary::jsonb -> 'conditions', '[]') AS conditions,
    coalesce(summary::jsonb -> 'condition_details', '[]') AS condition_details,
    coalesce(summary::jsonb -> 'allocatable', '{}') AS allocatable
FROM nodestate.history;

-- Only roles with USAGE on the schema can reach what is granted to PUBLIC.
GRANT SELECT ON nodestate.v1_nodes, nodestate.v1_node_history TO PUBLIC;
