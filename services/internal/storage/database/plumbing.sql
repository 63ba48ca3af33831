-- The first migration of every owner's schema.

-- How far the tables reflect each partition. It commits with them, so it is restored with them.
CREATE TABLE {schema}.positions (
    topic_id    uuid   NOT NULL,
    partition   int    NOT NULL,
    topic       text   NOT NULL,
    next_offset bigint NOT NULL,
    PRIMARY KEY (topic_id, partition)
) WITH (fillfactor = 20);

-- Records that left Kafka before they were read.
CREATE TABLE {schema}.gaps (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    noticed_at timestamptz NOT NULL DEFAULT now(),
    topic      text NOT NULL,
    detail     text NOT NULL
);

-- One row: what was last heard of before this may have been pruned.
CREATE TABLE {schema}.horizon (pruned_before timestamptz NOT NULL);
INSERT INTO {schema}.horizon VALUES ('epoch');

-- Records waiting to be published. Each row holds some of one transaction's, in order, and is
-- deleted once Kafka has them.
CREATE TABLE {schema}.outbox (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now(),
    encoding   text  NOT NULL,
    count      int   NOT NULL,
    -- Packed by package outbox.
    records    bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000,
        toast.autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_threshold = 1000);
-- They are compressed already.
ALTER TABLE {schema}.outbox ALTER records SET STORAGE EXTERNAL;

-- Work that walks a table in steps, and that any replica may continue.
CREATE TABLE {schema}.chores (
    name   text PRIMARY KEY,
    due_at timestamptz NOT NULL,
    cursor text[] NOT NULL DEFAULT '{}'
);

-- Only roles with USAGE on the schema can reach what is granted to PUBLIC.
CREATE VIEW {schema}.v1_gaps AS SELECT noticed_at, topic, detail FROM {schema}.gaps;
CREATE VIEW {schema}.v1_migrations AS SELECT max(version_id) AS version FROM {schema}.migrations;
GRANT SELECT ON {schema}.v1_gaps, {schema}.v1_migrations TO PUBLIC;
