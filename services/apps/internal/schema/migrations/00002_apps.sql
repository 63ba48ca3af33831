-- +goose Up
-- Whoever changes an application, its copies or its plans holds the lock of this row.
CREATE TABLE apps.applications (
    name      text COLLATE "C" PRIMARY KEY,
    version   integer NOT NULL DEFAULT 0,
    deleting  boolean NOT NULL DEFAULT false,
    -- A muster.v1.Application, and an ApplicationState without what may be secret.
    spec      bytea NOT NULL DEFAULT '',
    state     bytea NOT NULL DEFAULT '',
    revision  bigint NOT NULL DEFAULT 0,
    -- Whose rights its jobs are submitted with.
    author    jsonb NOT NULL DEFAULT '{}',
    passed_at timestamptz NOT NULL DEFAULT now(),
    due_at    timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50);

CREATE TABLE apps.versions (
    application text COLLATE "C" NOT NULL REFERENCES apps.applications ON DELETE CASCADE,
    version     integer NOT NULL,
    made_at     timestamptz NOT NULL,
    made_by     text NOT NULL,
    cause       text NOT NULL,
    spec        bytea NOT NULL,
    PRIMARY KEY (application, version)
);

CREATE TABLE apps.plans (
    application text COLLATE "C" NOT NULL REFERENCES apps.applications ON DELETE CASCADE,
    name        text COLLATE "C" NOT NULL,
    -- The one that it was made against.
    version     integer NOT NULL,
    running     boolean NOT NULL,
    -- A muster.v1.PlanState, and the Application to go back to.
    state       bytea NOT NULL,
    before      bytea NOT NULL,
    PRIMARY KEY (application, name)
);
CREATE UNIQUE INDEX one_plan_runs ON apps.plans (application) WHERE running;

CREATE TABLE apps.templates (
    application text COLLATE "C" NOT NULL REFERENCES apps.applications ON DELETE CASCADE,
    digest      text COLLATE "C" NOT NULL,
    -- A muster.v1.JobSpec.
    job         bytea NOT NULL,
    PRIMARY KEY (application, digest)
);

-- converge.Copy explains the columns. A node's desired state is its copies that are wanted.
CREATE TABLE apps.copies (
    application   text COLLATE "C" NOT NULL,
    name          text COLLATE "C" NOT NULL,
    job_id        text NOT NULL,
    component     text COLLATE "C" NOT NULL,
    node          text COLLATE "C" NOT NULL,
    template      text COLLATE "C" NOT NULL,
    version       integer NOT NULL,
    wanted        boolean NOT NULL,
    leaving       boolean NOT NULL,
    replaces      boolean NOT NULL,
    since         timestamptz NOT NULL,
    proven        boolean NOT NULL,
    job           text NOT NULL,
    attempt       integer NOT NULL,
    failures      integer NOT NULL,
    running_since timestamptz NOT NULL,
    actual        text NOT NULL,
    reason        text NOT NULL,
    PRIMARY KEY (application, node, name)
);
CREATE INDEX copies_by_node ON apps.copies (node);

-- One row. Writers of news for nodes take their turns at it, so ticks are committed in rising order.
CREATE TABLE apps.clock (tick bigint NOT NULL);
INSERT INTO apps.clock VALUES (0);

CREATE TABLE apps.nodes (
    node    text COLLATE "C" PRIMARY KEY,
    -- The ticks of its desired state, and of its last news of any kind.
    version bigint NOT NULL,
    news    bigint NOT NULL
);
CREATE INDEX nodes_by_news ON apps.nodes (news);

CREATE TABLE apps.descriptions (
    name    text COLLATE "C" PRIMARY KEY,
    -- A google.protobuf.Struct.
    facts   bytea NOT NULL,
    made_by text NOT NULL,
    made_at timestamptz NOT NULL
);

CREATE TABLE apps.messages (
    sequence     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    node         text COLLATE "C" NOT NULL,
    direction    text NOT NULL,
    id           text COLLATE "C" NOT NULL,
    -- A muster.v1.NodeMessage.
    message      bytea NOT NULL,
    sent_by      text NOT NULL,
    sent_at      timestamptz NOT NULL DEFAULT now(),
    expires_at   timestamptz NOT NULL,
    delivered_at timestamptz,
    UNIQUE (node, direction, id)
);

CREATE VIEW apps.v1_copies AS
SELECT application, component, node, version, CASE WHEN wanted THEN 'present' ELSE 'absent' END AS desired, actual, reason, job_id
FROM apps.copies;

-- Only roles with USAGE on the schema can reach what is granted to PUBLIC.
GRANT SELECT ON apps.v1_copies TO PUBLIC;
