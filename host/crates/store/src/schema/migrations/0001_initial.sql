-- One text serves SQLite and PostgreSQL, so columns are TEXT or BIGINT, and a flag is 0 or 1.

CREATE TABLE meta (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- A row outlives an uninstall, so that a generation never repeats and kept values keep their data version.
CREATE TABLE mods (
    id                    TEXT PRIMARY KEY,
    enabled               BIGINT NOT NULL DEFAULT 0,
    -- Raised by every change that the supervisor must act on.
    generation            BIGINT NOT NULL DEFAULT 0,
    -- Raised by the changes that need new processes of the same release.
    epoch                 BIGINT NOT NULL DEFAULT 0,
    -- NULL when the mod is not installed.
    current_release       TEXT,
    candidate_release     TEXT,
    candidate_is_rollback BIGINT NOT NULL DEFAULT 0,
    -- The digest last taken up from the mod's drop-in folder.
    drop_in_release       TEXT,
    -- NULL until the first activation.
    data_version          BIGINT,
    -- The live data is mid-migration: the snapshot of `data_version` is the true one.
    restore_pending       BIGINT NOT NULL DEFAULT 0,
    key_count             BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE releases (
    mod_id        TEXT NOT NULL,
    digest        TEXT NOT NULL,
    manifest      TEXT NOT NULL,
    source        TEXT NOT NULL,
    -- The order in which releases became current.
    ordinal       BIGINT NOT NULL DEFAULT 0,
    activated     BIGINT NOT NULL DEFAULT 0,
    registrations TEXT,
    PRIMARY KEY (mod_id, digest)
);

CREATE TABLE mod_values (
    mod_id   TEXT NOT NULL,
    -- -1 for the live values, else the data version of a copy.
    snapshot BIGINT NOT NULL,
    kind     TEXT NOT NULL,
    name     TEXT NOT NULL,
    -- A setting's JSON, or a sealed secret.
    value    TEXT NOT NULL,
    PRIMARY KEY (mod_id, snapshot, kind, name)
);

CREATE TABLE crashes (
    mod_id      TEXT NOT NULL,
    at_micros   BIGINT NOT NULL,
    description TEXT NOT NULL
);

CREATE INDEX crashes_by_time ON crashes (mod_id, at_micros);

CREATE TABLE drop_in_problems (
    folder  TEXT PRIMARY KEY,
    problem TEXT NOT NULL
);
