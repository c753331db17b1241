CREATE TABLE sign_ins (
    -- SHA-256, in hexadecimal.
    token_hash     TEXT PRIMARY KEY,
    -- 1 for a link's code, which opens one session; 0 for a session.
    is_link        BIGINT NOT NULL,
    expires_micros BIGINT NOT NULL
);

-- When each release became current. It outlives the releases' files.
CREATE TABLE release_history (
    mod_id      TEXT NOT NULL,
    at_micros   BIGINT NOT NULL,
    digest      TEXT NOT NULL,
    -- Empty if its manifest has none.
    version     TEXT NOT NULL,
    -- `installed`, `upgraded` or `rolled-back`.
    arrival     TEXT NOT NULL
);

CREATE INDEX release_history_by_time ON release_history (mod_id, at_micros);
