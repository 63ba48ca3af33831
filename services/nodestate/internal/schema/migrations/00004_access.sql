-- +goose Up
-- Neither table is in a view: every reader of the database could see it.
CREATE TABLE nodestate.tokens (
    id         text COLLATE "C" PRIMARY KEY,
    sha256     bytea NOT NULL,
    name       text NOT NULL,
    role       text NOT NULL CHECK (role IN ('agent', 'viewer', 'operator', 'admin')),
    backend    text COLLATE "C" NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    created_by text NOT NULL,
    expires_at timestamptz,
    revoked_at timestamptz,
    CONSTRAINT only_agents_have_a_backend CHECK ((role = 'agent') = (backend <> ''))
);

CREATE TABLE nodestate.audit_log (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    asked_at timestamptz NOT NULL DEFAULT now(),
    caller   text NOT NULL,
    role     text NOT NULL,
    action   text NOT NULL,
    backend  text COLLATE "C" NOT NULL,
    request  text NOT NULL,
    outcome  text NOT NULL DEFAULT 'PENDING',
    error    text NOT NULL DEFAULT ''
);
