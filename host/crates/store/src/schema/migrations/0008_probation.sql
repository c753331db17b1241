-- While a release is on probation: the digest of the one to return to.
ALTER TABLE releases ADD COLUMN fallback TEXT;
-- Why the last release that was installed failed its probation, as JSON.
ALTER TABLE mods ADD COLUMN probation_failure TEXT;
