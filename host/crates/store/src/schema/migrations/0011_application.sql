-- What an application has declared over HTTP. `kind` is 'point' or 'service', and `declaration` is JSON.
CREATE TABLE declarations (
    kind        TEXT NOT NULL,
    name        TEXT NOT NULL,
    declaration TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);

-- The users who were erased lately, by the SHA-256 of their id. Their earlier tokens and calls are refused.
CREATE TABLE erased_users (
    id_hash   TEXT PRIMARY KEY,
    at_micros BIGINT NOT NULL
);
