-- Mods' key-value stores. `snapshot` is as in mod_values. `name` is a key after a letter that says whose it is.
CREATE TABLE storage (
    mod_id         TEXT NOT NULL,
    snapshot       BIGINT NOT NULL,
    name           TEXT NOT NULL,
    version        BIGINT NOT NULL,
    -- What it counts against the quota.
    size           BIGINT NOT NULL,
    expires_micros BIGINT,
    value          TEXT NOT NULL,
    PRIMARY KEY (mod_id, snapshot, name)
);

CREATE INDEX storage_by_expiry ON storage (snapshot, mod_id, expires_micros) WHERE expires_micros IS NOT NULL;

-- Each commit locks its mod's row here, so a mod's commits are in one order on all hosts.
CREATE TABLE storage_heads (
    mod_id                TEXT PRIMARY KEY,
    -- That of the last commit.
    version               BIGINT NOT NULL DEFAULT 0,
    bytes                 BIGINT NOT NULL DEFAULT 0,
    -- Kept answers have a quota of their own, so that callers cannot crowd out the mod's data.
    answer_bytes          BIGINT NOT NULL DEFAULT 0,
    -- The host whose transaction keeps losing to other hosts'. They commit nothing until then.
    reserved_for          TEXT NOT NULL DEFAULT '',
    reserved_until_micros BIGINT NOT NULL DEFAULT 0
);
