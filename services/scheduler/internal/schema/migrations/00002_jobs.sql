-- +goose Up
-- One row. Every write of the leader's first adds one to writes, and fails unless that and the
-- holder are as it left them. So neither a deposed leader nor one whose database has been restored
-- can go on from what it remembers.
CREATE TABLE scheduler.leader (
    holder     text NOT NULL,
    writes     bigint NOT NULL,
    renewed_at timestamptz NOT NULL
) WITH (fillfactor = 10);
INSERT INTO scheduler.leader VALUES ('', 0, 'epoch');

-- What any replica has read from Kafka, until the leader has applied it. It alone writes the rest.
CREATE TABLE scheduler.inbox (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Lists of muster.v1.NodeChange, Report and Task.
    node_changes bytea[] NOT NULL,
    reports      bytea[] NOT NULL,
    tasks        bytea[] NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

CREATE TABLE scheduler.nodes (
    backend     text COLLATE "C" NOT NULL,
    hostname    text COLLATE "C" NOT NULL,
    revision    bigint NOT NULL,
    removed_at  timestamptz,
    -- The use that is not leases', and the stamp of its report.
    reported_at timestamptz,
    received_at timestamptz,
    others      jsonb NOT NULL,
    -- A muster.v1.NodeState.
    state       bytea,
    PRIMARY KEY (backend, hostname)
) WITH (fillfactor = 70);

CREATE TABLE scheduler.executors (
    backend  text COLLATE "C" NOT NULL,
    name     text COLLATE "C" NOT NULL,
    hostname text NOT NULL,
    runs     text NOT NULL,
    drained  boolean NOT NULL,
    lost     boolean NOT NULL,
    PRIMARY KEY (backend, name)
);

CREATE TABLE scheduler.queues (
    name       text COLLATE "C" PRIMARY KEY,
    -- A muster.v1.Queue.
    definition jsonb NOT NULL
);

-- Nothing that changes is indexed, and pages have room to spare, so updates stay within their page.
CREATE TABLE scheduler.jobs (
    id           text COLLATE "C" PRIMARY KEY,
    sequence     bigint NOT NULL,
    queue        text COLLATE "C" NOT NULL,
    job_set      text COLLATE "C" NOT NULL,
    name         text NOT NULL,
    submitted_by text NOT NULL,
    groups       jsonb NOT NULL,
    submitted_at timestamptz NOT NULL,
    state        text NOT NULL,
    finished_at  timestamptz,
    revision     bigint NOT NULL,
    -- A muster.v1.JobStatus, which holds the leases.
    status       bytea NOT NULL,
    -- A muster.v1.JobSpec, and if that has an env or a pod, the same without them.
    spec         bytea NOT NULL,
    public_spec  bytea,
    CONSTRAINT finished_has_time CHECK ((finished_at IS NOT NULL) = (state IN ('succeeded', 'failed', 'cancelled')))
) WITH (fillfactor = 60);
CREATE INDEX jobs_by_age ON scheduler.jobs (sequence);
CREATE INDEX jobs_by_set ON scheduler.jobs (job_set, sequence) WHERE job_set <> '';

CREATE VIEW scheduler.v1_jobs AS
SELECT id, sequence, queue, job_set, name, submitted_by, groups, submitted_at, state, finished_at, status, coalesce(public_spec, spec) AS spec
FROM scheduler.jobs;

-- Only roles with USAGE on the schema can reach what is granted to PUBLIC.
GRANT SELECT ON scheduler.v1_jobs TO PUBLIC;
