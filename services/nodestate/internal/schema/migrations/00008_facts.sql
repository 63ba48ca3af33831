-- +goose Up
-- Of the facts in the newest report. Zero matches none, which only costs the next report a read.
ALTER TABLE nodestate.nodes ADD facts_digest bigint NOT NULL DEFAULT 0;
