CREATE TABLE agents (
    id             TEXT PRIMARY KEY,
    -- SHA-256, in hexadecimal.
    token_hash     TEXT NOT NULL,
    created_micros BIGINT NOT NULL
);

CREATE TABLE grants (
    agent_id TEXT NOT NULL,
    mod_id   TEXT NOT NULL,
    -- A JSON list of tools' names, or NULL for the whole mod.
    tools    TEXT,
    PRIMARY KEY (agent_id, mod_id)
);

CREATE TABLE profile_documents (
    agent_id TEXT NOT NULL,
    name     TEXT NOT NULL,
    markdown TEXT NOT NULL,
    PRIMARY KEY (agent_id, name)
);

CREATE TABLE skills (
    id       TEXT PRIMARY KEY,
    -- The whole SKILL.md.
    markdown TEXT NOT NULL
);

CREATE TABLE skill_assignments (
    agent_id TEXT NOT NULL,
    skill_id TEXT NOT NULL,
    PRIMARY KEY (agent_id, skill_id)
);

-- A label goes with an id, whichever copy has it.
CREATE TABLE skill_labels (
    skill_id TEXT PRIMARY KEY,
    label    TEXT NOT NULL
);

-- A column that does not apply is empty.
CREATE TABLE audit (
    -- 1 for a tool call, 0 for a change. Each kind is trimmed by itself, so that calls cannot push changes out.
    is_call         BIGINT NOT NULL,
    at_micros       BIGINT NOT NULL,
    actor           TEXT NOT NULL,
    action          TEXT NOT NULL,
    agent_id        TEXT NOT NULL,
    mod_id          TEXT NOT NULL,
    subject         TEXT NOT NULL,
    outcome         TEXT NOT NULL,
    duration_micros BIGINT NOT NULL,
    request_id      TEXT NOT NULL
);

CREATE INDEX audit_by_time ON audit (is_call, at_micros);
