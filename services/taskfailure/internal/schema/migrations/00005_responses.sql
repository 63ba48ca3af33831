-- +goose Up
-- Nodes with a new failure, whose record is yet to be looked at.
CREATE TABLE taskfailure.suspects (
    backend  text COLLATE "C" NOT NULL,
    hostname text COLLATE "C" NOT NULL,
    since    timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (backend, hostname)
);

CREATE TABLE taskfailure.flags (
    backend         text COLLATE "C" NOT NULL,
    hostname        text COLLATE "C" NOT NULL,
    flagged_at      timestamptz NOT NULL DEFAULT now(),
    reason          text NOT NULL,
    quarantine      text NOT NULL CHECK (quarantine IN ('', 'capped', 'pending', 'cordoned', 'skipped', 'lifted')),
    -- Of the first node-change that showed the quarantine's cordon.
    cordon_revision bigint,
    -- A cleared flag stays, so that the failures before it are not counted again.
    cleared_at      timestamptz,
    PRIMARY KEY (backend, hostname),
    CONSTRAINT cleared_is_free CHECK (cleared_at IS NULL OR quarantine = '')
);

CREATE TABLE taskfailure.webhooks (
    name            text COLLATE "C" PRIMARY KEY,
    url             text NOT NULL,
    secret          text NOT NULL,
    origin          text NOT NULL,
    format          text NOT NULL,
    backends        text[] NOT NULL,
    teams           text[] NOT NULL,
    classes         text[] NOT NULL,
    min_nodes       int NOT NULL,
    min_tasks       int NOT NULL,
    created_at      timestamptz NOT NULL DEFAULT now(),
    created_by      text NOT NULL,
    last_attempt_at timestamptz,
    last_error      text NOT NULL DEFAULT ''
);

-- Each webhook's message about an incident. It stays when it is done with, so that there is no second.
CREATE TABLE taskfailure.deliveries (
    id          uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    webhook     text COLLATE "C" NOT NULL REFERENCES taskfailure.webhooks ON DELETE CASCADE,
    incident_id text COLLATE "C" NOT NULL REFERENCES taskfailure.incidents ON DELETE CASCADE,
    state       text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'delivered', 'failed')),
    attempts    int NOT NULL DEFAULT 0,
    created_at  timestamptz NOT NULL DEFAULT now(),
    -- When it is due; once it is done with, when that was.
    due_at      timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX deliveries_by_incident ON taskfailure.deliveries (incident_id);
CREATE INDEX deliveries_by_state ON taskfailure.deliveries (webhook, state, due_at);

CREATE VIEW taskfailure.v1_flagged_nodes AS
SELECT backend, hostname, flagged_at, reason, quarantine FROM taskfailure.flags WHERE cleared_at IS NULL;

CREATE VIEW taskfailure.v1_webhooks AS
SELECT name, origin, format, backends, teams, classes, min_nodes, min_tasks, created_at, created_by, last_attempt_at, last_error,
    (SELECT count(*) FROM taskfailure.deliveries WHERE webhook = w.name AND state = 'pending' AND attempts > 0) AS retrying,
    (SELECT count(*) FROM taskfailure.deliveries WHERE webhook = w.name AND state = 'failed' AND due_at > now() - interval '1 day') AS failed
FROM taskfailure.webhooks w;

GRANT SELECT ON taskfailure.v1_flagged_nodes, taskfailure.v1_webhooks TO PUBLIC;
