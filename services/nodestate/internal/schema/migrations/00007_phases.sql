-- +goose Up
-- Each node's past in time order. Unlike history, a late report takes its place here.
CREATE TABLE nodestate.phases (
    backend          text COLLATE "C" NOT NULL,
    hostname         text COLLATE "C" NOT NULL,
    began_at         timestamptz NOT NULL,
    removed          boolean NOT NULL,
    received_at      timestamptz,
    last_reported_at timestamptz,
    last_received_at timestamptz,
    -- A timeline.Facts.
    facts            jsonb NOT NULL,
    recorded_at      timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (backend, hostname, began_at, removed)
);
CREATE INDEX phases_recorded ON nodestate.phases (recorded_at);
CREATE INDEX history_cordons ON nodestate.history (recorded_at) WHERE kind IN ('cordoned', 'draining', 'uncordoned');

-- In whole seconds, which is how finely use is kept.
CREATE TABLE nodestate.offline_periods (
    backend  text COLLATE "C" NOT NULL,
    began_at timestamptz NOT NULL,
    ended_at timestamptz,
    PRIMARY KEY (backend, began_at)
);

-- Phases that begin together are in the order of their receipts.
CREATE VIEW nodestate.v1_node_phases AS
SELECT backend, hostname, began_at, coalesce(received_at, '-infinity') AS received_at, facts FROM nodestate.phases;

CREATE VIEW nodestate.v1_offline_periods AS
SELECT p.backend, p.began_at, coalesce(p.ended_at, date_trunc('second', b.retired_at)) AS ended_at
FROM nodestate.offline_periods p JOIN nodestate.backends b ON b.name = p.backend
WHERE coalesce(p.ended_at, date_trunc('second', b.retired_at), 'infinity') > p.began_at;

GRANT SELECT ON nodestate.v1_node_phases, nodestate.v1_offline_periods TO PUBLIC;
