-- Where a release came from, as JSON.
ALTER TABLE releases ADD COLUMN provenance TEXT NOT NULL DEFAULT '{}';
