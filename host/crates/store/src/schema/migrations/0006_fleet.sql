-- Raised, on PostgreSQL, by every change to what the mod's task reads.
ALTER TABLE mods ADD COLUMN edition BIGINT NOT NULL DEFAULT 0;
-- Raised by every change to its values. Each value has the revision that wrote it.
ALTER TABLE mods ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;
ALTER TABLE mod_values ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;
-- How often its data was purged, so that a host that was away then purges its own folder.
ALTER TABLE mods ADD COLUMN purges BIGINT NOT NULL DEFAULT 0;
-- Likewise how often, on PostgreSQL, its data went back to an earlier version, and to which it did last.
ALTER TABLE mods ADD COLUMN rewinds BIGINT NOT NULL DEFAULT 0;
ALTER TABLE mods ADD COLUMN rewound_to BIGINT NOT NULL DEFAULT 0;
-- The host that tries the candidate.
ALTER TABLE mods ADD COLUMN trial_host TEXT;
-- 1 if the mod wrote it last, so that it is the mod's state and no part of the operator's set-up.
ALTER TABLE mod_values ADD COLUMN is_own BIGINT NOT NULL DEFAULT 0;
