-- By agent, as JSON: raised by the changes that need new processes for that agent alone.
ALTER TABLE mods ADD COLUMN agent_epochs TEXT NOT NULL DEFAULT '{}';

-- An MCP server that is installed already stays shared, since its agents' data is in its one folder.
UPDATE mods SET policy = '{"instances":"shared"' || CASE WHEN policy = '{}' THEN '}' ELSE ',' || substr(policy, 2) END
    WHERE EXISTS (SELECT 1 FROM releases WHERE mod_id = id AND manifest LIKE '%"mcp"%');

-- For a person who signs in through the identity provider: its issuer and their subject, and their groups as JSON,
-- from the newest token that they have shown.
ALTER TABLE agents ADD COLUMN subject TEXT NOT NULL DEFAULT '';
ALTER TABLE agents ADD COLUMN group_names TEXT NOT NULL DEFAULT '[]';
ALTER TABLE agents ADD COLUMN groups_issued_seconds BIGINT NOT NULL DEFAULT 0;

-- The tools whose calls wait for a person: a JSON list, or `null` for all. `agent_id` may now be `group:NAME`.
ALTER TABLE grants ADD COLUMN asked_tools TEXT NOT NULL DEFAULT '[]';
ALTER TABLE grants ADD COLUMN is_pinned BIGINT NOT NULL DEFAULT 0;

CREATE TABLE rate_limits (
    agent_id   TEXT NOT NULL,
    -- Empty for all mods together.
    mod_id     TEXT NOT NULL,
    per_minute BIGINT NOT NULL,
    PRIMARY KEY (agent_id, mod_id)
);

CREATE TABLE operator_tokens (
    name           TEXT PRIMARY KEY,
    role           TEXT NOT NULL,
    -- SHA-256, in hexadecimal.
    token_hash     TEXT NOT NULL,
    created_micros BIGINT NOT NULL,
    -- NULL if it never expires.
    expires_micros BIGINT
);

-- Who has signed in, as JSON. Empty for the holder of operator.token.
ALTER TABLE sign_ins ADD COLUMN operator TEXT NOT NULL DEFAULT '';

-- The calls that wait for a person. A row is deleted when its call goes on or ends.
CREATE TABLE approvals (
    id             TEXT PRIMARY KEY,
    agent_id       TEXT NOT NULL,
    mod_id         TEXT NOT NULL,
    tool           TEXT NOT NULL,
    -- Sealed with the master key.
    arguments      TEXT NOT NULL,
    -- Empty, 'allowed' or 'denied'.
    verdict        TEXT NOT NULL,
    asked_micros   BIGINT NOT NULL,
    expires_micros BIGINT NOT NULL,
    -- Renewed by the host on which the call waits, so that a dead host's rows lapse.
    held_micros    BIGINT NOT NULL
);

-- The definitions of a mod's tools that have been accepted. Both columns are JSON, by the tool's name.
CREATE TABLE accepted_tools (
    mod_id      TEXT PRIMARY KEY,
    digests     TEXT NOT NULL,
    definitions TEXT NOT NULL
);

-- The definitions that an instance last offered, and that have not been accepted.
CREATE TABLE changed_tools (
    mod_id      TEXT NOT NULL,
    -- Empty for the mod's own instance.
    agent_id    TEXT NOT NULL,
    definitions TEXT NOT NULL,
    PRIMARY KEY (mod_id, agent_id)
);
