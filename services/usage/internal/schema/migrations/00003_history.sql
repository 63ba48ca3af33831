-- +goose Up
-- A batch only appends to these two. They are entered in the history apart from the path of a report.
CREATE TABLE usage.new_samples (
    -- A row holds one batch's samples. Compressing them would cost more than it saves.
    backends    text[] NOT NULL,
    hostnames   text[] NOT NULL,
    reported_at timestamptz[] NOT NULL,
    received_at timestamptz[] NOT NULL,
    milli_gpus  bigint[] NOT NULL,
    readable    boolean[] NOT NULL,
    count       int NOT NULL
);
ALTER TABLE usage.new_samples ALTER backends SET STORAGE EXTERNAL, ALTER hostnames SET STORAGE EXTERNAL,
    ALTER reported_at SET STORAGE EXTERNAL, ALTER received_at SET STORAGE EXTERNAL, ALTER milli_gpus SET STORAGE EXTERNAL;

CREATE TABLE usage.new_attempts (
    backend     text COLLATE "C" NOT NULL,
    task_uuid   text COLLATE "C" NOT NULL,
    retry_id    int NOT NULL,
    revision    bigint NOT NULL,
    team        text NOT NULL,
    milli_gpus  bigint NOT NULL,
    started_at  timestamptz NOT NULL,
    finished_at timestamptz
);

-- The next three hold what has been entered, so that it can be taken back.
CREATE TABLE usage.samples (
    backend     text COLLATE "C" NOT NULL,
    hostname    text COLLATE "C" NOT NULL,
    reported_at timestamptz NOT NULL,
    received_at timestamptz NOT NULL,
    milli_gpus  bigint NOT NULL,
    readable    boolean NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (backend, hostname, reported_at)
);

CREATE TABLE usage.attempts (
    LIKE usage.new_attempts,
    recorded_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (backend, task_uuid, retry_id)
);

CREATE TABLE usage.timelines (
    backend     text COLLATE "C" NOT NULL,
    hostname    text COLLATE "C" NOT NULL,
    -- A rule.History.
    history     jsonb NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (backend, hostname)
);

-- One row: how far node-state's timelines have been followed.
CREATE TABLE usage.following (
    changed_since  timestamptz NOT NULL DEFAULT 'epoch',
    -- What changed_since becomes after the last page. NULL before the first.
    as_of          timestamptz,
    after_backend  text NOT NULL DEFAULT '',
    after_hostname text NOT NULL DEFAULT ''
) WITH (fillfactor = 10);

-- The ledger. Rows have no key: any number of them may add to one account at one time.
CREATE TABLE usage.steps (
    backend    text COLLATE "C" NOT NULL,
    state      text COLLATE "C" NOT NULL,
    pools      text COLLATE "C" NOT NULL,
    model      text COLLATE "C" NOT NULL,
    team       text COLLATE "C" NOT NULL,
    began_at   timestamptz NOT NULL,
    width      interval NOT NULL,
    milli_gpus numeric NOT NULL,
    -- In thousandths of a GPU times microseconds.
    lag        numeric NOT NULL
);
CREATE INDEX steps_by_age ON usage.steps (width, began_at);
CREATE INDEX steps_by_backend ON usage.steps (backend);

-- The GPUs in a state at a time T are sum(gpus) over the rows that began before T. Their GPU-seconds
-- until T are sum(gpus * seconds from began_at to T - lag_gpu_seconds).
CREATE VIEW usage.v1_gpu_steps AS
SELECT backend, state, string_to_array(pools, ',') AS pools, model, began_at, milli_gpus * 0.001 AS gpus, lag * 1e-9 AS lag_gpu_seconds
FROM usage.steps WHERE state <> 'task';

CREATE VIEW usage.v1_team_gpu_steps AS
SELECT backend, team, began_at, milli_gpus * 0.001 AS gpus, lag * 1e-9 AS lag_gpu_seconds FROM usage.steps WHERE state = 'task';

GRANT SELECT ON usage.v1_gpu_steps, usage.v1_team_gpu_steps TO PUBLIC;
