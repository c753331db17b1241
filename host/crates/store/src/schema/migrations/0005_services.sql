-- A time that does not apply is 0, and one that never comes is the largest BIGINT. Texts of mods' are JSON.

-- What the mod last registered. Its hooks and subscriptions stand until a later release has registered its own.
ALTER TABLE mods ADD COLUMN last_registrations TEXT;

CREATE TABLE jobs (
    mod_id      TEXT NOT NULL,
    id          TEXT NOT NULL,
    definition  TEXT NOT NULL,
    is_paused   BIGINT NOT NULL,
    next_micros BIGINT NOT NULL,
    PRIMARY KEY (mod_id, id)
);

CREATE INDEX jobs_by_time ON jobs (next_micros);

CREATE TABLE job_runs (
    id             TEXT PRIMARY KEY,
    mod_id         TEXT NOT NULL,
    job_id         TEXT NOT NULL,
    created_micros BIGINT NOT NULL,
    is_open        BIGINT NOT NULL,
    is_manual      BIGINT NOT NULL,
    -- These two are also in `run`. A change is made only by whoever names what they were.
    status         TEXT NOT NULL,
    attempts       BIGINT NOT NULL,
    -- Queued: when its next attempt is due. Running: when its host's lease ends.
    due_micros     BIGINT NOT NULL,
    run            TEXT NOT NULL,
    -- The job as it was when the run began. Empty once it has ended.
    definition     TEXT NOT NULL
);

-- This is what keeps a job from overlapping itself, on any number of hosts.
CREATE UNIQUE INDEX one_open_run ON job_runs (mod_id, job_id) WHERE is_open = 1;
CREATE INDEX job_runs_by_job ON job_runs (mod_id, job_id, created_micros);
CREATE INDEX job_runs_by_status ON job_runs (status, due_micros);

-- The ids of recent events, so that one that is emitted again is not delivered again.
CREATE TABLE events (
    id        TEXT PRIMARY KEY,
    at_micros BIGINT NOT NULL
);

CREATE INDEX events_by_time ON events (at_micros);

-- A row goes when its mod has taken the event.
CREATE TABLE deliveries (
    mod_id     TEXT NOT NULL,
    event_id   TEXT NOT NULL,
    name       TEXT NOT NULL,
    payload    TEXT NOT NULL,
    at_micros  BIGINT NOT NULL,
    attempts   BIGINT NOT NULL,
    -- 1 while a host is delivering it. `due_micros` is then the end of that host's lease.
    is_claimed BIGINT NOT NULL,
    -- Never, once it has used up its attempts.
    due_micros BIGINT NOT NULL,
    error      TEXT NOT NULL,
    PRIMARY KEY (mod_id, event_id)
);

CREATE INDEX deliveries_by_time ON deliveries (mod_id, due_micros);

CREATE TABLE conversations (
    agent_id       TEXT NOT NULL,
    session_id     TEXT NOT NULL,
    title          TEXT NOT NULL,
    message_count  BIGINT NOT NULL,
    created_micros BIGINT NOT NULL,
    updated_micros BIGINT NOT NULL,
    PRIMARY KEY (agent_id, session_id)
);

CREATE INDEX conversations_by_time ON conversations (created_micros);

CREATE TABLE messages (
    agent_id   TEXT NOT NULL,
    session_id TEXT NOT NULL,
    ordinal    BIGINT NOT NULL,
    id         TEXT NOT NULL,
    message    TEXT NOT NULL,
    PRIMARY KEY (agent_id, session_id, ordinal),
    UNIQUE (agent_id, session_id, id)
);

-- A connection's key is in `mod_values`, under the owner `@models`, so that it is rotated with all other secrets.
CREATE TABLE model_connections (
    id         TEXT PRIMARY KEY,
    definition TEXT NOT NULL,
    is_default BIGINT NOT NULL
);

CREATE TABLE model_budgets (
    mod_id       TEXT PRIMARY KEY,
    daily_tokens BIGINT NOT NULL
);

CREATE TABLE model_usage (
    mod_id          TEXT NOT NULL,
    -- YYYY-MM-DD, in the operator's time zone.
    day             TEXT NOT NULL,
    connection_id   TEXT NOT NULL,
    model           TEXT NOT NULL,
    requests        BIGINT NOT NULL,
    input_tokens    BIGINT NOT NULL,
    output_tokens   BIGINT NOT NULL,
    -- The most that the requests in flight may come to.
    reserved_tokens BIGINT NOT NULL,
    PRIMARY KEY (mod_id, day, connection_id, model)
);

CREATE TABLE submissions (
    mod_id          TEXT NOT NULL,
    -- SHA-256 of the idempotency key.
    id              TEXT NOT NULL,
    request_hash    TEXT NOT NULL,
    created_micros  BIGINT NOT NULL,
    -- With no generation by then, it was interrupted.
    deadline_micros BIGINT NOT NULL,
    generation      TEXT NOT NULL,
    PRIMARY KEY (mod_id, id)
);

CREATE TABLE paused_hooks (
    mod_id TEXT PRIMARY KEY
);
