-- +goose Up
-- A timeline.Standing. Where it is NULL, the node's next change works it out from all of its phases.
ALTER TABLE nodestate.phases ADD standing json;

-- Each moment at which a node was cordoned or drained in Muster, or uncordoned.
CREATE TABLE nodestate.cordon_changes (
    backend    text COLLATE "C" NOT NULL,
    hostname   text COLLATE "C" NOT NULL,
    changed_at timestamptz NOT NULL,
    cordoned   boolean NOT NULL,
    PRIMARY KEY (backend, hostname, changed_at)
);
CREATE INDEX cordon_changes_by_time ON nodestate.cordon_changes (changed_at);

INSERT INTO nodestate.cordon_changes
SELECT backend, hostname, changed_at, kind <> 'uncordoned' FROM nodestate.history WHERE kind IN ('cordoned', 'draining', 'uncordoned')
UNION SELECT backend, hostname, cordoned_at, true FROM nodestate.v1_cordons
ON CONFLICT DO NOTHING;
DROP INDEX nodestate.history_cordons;

CREATE VIEW nodestate.v1_cordon_changes AS SELECT backend, hostname, changed_at, cordoned FROM nodestate.cordon_changes;
GRANT SELECT ON nodestate.v1_cordon_changes TO PUBLIC;
