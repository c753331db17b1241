-- A row may stand for several calls that differ only in time, duration and request id. Its own columns are the newest's.
ALTER TABLE audit ADD COLUMN entries BIGINT NOT NULL DEFAULT 1;
-- How long before the newest the oldest ended.
ALTER TABLE audit ADD COLUMN span_micros BIGINT NOT NULL DEFAULT 0;
-- The others, as JSON: a list of `[at_micros, duration_micros, request_id]`.
ALTER TABLE audit ADD COLUMN earlier TEXT NOT NULL DEFAULT '[]';
