-- What the hosts of a fleet share. Every time here is the database's own, so no host's clock counts.

-- A row for each run of a host.
CREATE TABLE hosts (
    id         TEXT PRIMARY KEY,
    name       TEXT NOT NULL,
    -- Where the others forward calls, as JSON.
    address    TEXT NOT NULL,
    version    TEXT NOT NULL,
    key_id     TEXT NOT NULL,
    -- The edition of the catalog that it serves by.
    catalog    BIGINT NOT NULL,
    started_at TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp(),
    seen_at    TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp()
);

CREATE TABLE host_mods (
    host_id  TEXT NOT NULL REFERENCES hosts ON DELETE CASCADE,
    mod_id   TEXT NOT NULL,
    settled  BIGINT NOT NULL,
    -- It runs no instance, and starts none without the mod's lease.
    is_aside BOOLEAN NOT NULL,
    report   TEXT NOT NULL,
    PRIMARY KEY (mod_id, host_id)
);

CREATE TABLE leases (
    mod_id  TEXT PRIMARY KEY,
    host_id TEXT NOT NULL,
    ends_at TIMESTAMPTZ NOT NULL
);

-- A release's files: the parts of one tar.gz.
CREATE TABLE packages (
    mod_id TEXT NOT NULL,
    digest TEXT NOT NULL,
    part   BIGINT NOT NULL,
    bytes  BYTEA NOT NULL,
    PRIMARY KEY (mod_id, digest, part)
);

ALTER TABLE packages ALTER COLUMN bytes SET STORAGE EXTERNAL;

CREATE TABLE catalog_edition (
    edition BIGINT NOT NULL
);

INSERT INTO catalog_edition VALUES (0);

CREATE INDEX mod_values_by_revision ON mod_values (mod_id, revision);

-- Triggers count and announce changes, so that both happen exactly when a change commits, whoever made it.

CREATE FUNCTION modhost_mod_changed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.edition := OLD.edition + TG_ARGV[0]::BIGINT;
    IF NEW.data_version < OLD.data_version THEN
        NEW.rewinds := OLD.rewinds + 1;
        NEW.rewound_to := NEW.data_version;
    END IF;
    PERFORM pg_notify('modhost', 'mod ' || NEW.id);
    RETURN NEW;
END $$;

CREATE TRIGGER a_value_changed BEFORE UPDATE OF revision ON mods
    FOR EACH ROW EXECUTE FUNCTION modhost_mod_changed(0);
-- Triggers run in the order of their names, and this one has the last word.
CREATE TRIGGER the_mod_changed
    BEFORE UPDATE OF generation, current_release, candidate_release, data_version, restore_pending, last_registrations
    ON mods FOR EACH ROW EXECUTE FUNCTION modhost_mod_changed(1);

CREATE FUNCTION modhost_catalog_changed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE catalog_edition SET edition = edition + 1;
    PERFORM pg_notify('modhost', 'catalog');
    RETURN NULL;
END $$;

CREATE TRIGGER catalog_changed BEFORE INSERT OR UPDATE OR DELETE ON agents
    FOR EACH STATEMENT EXECUTE FUNCTION modhost_catalog_changed();
CREATE TRIGGER catalog_changed BEFORE INSERT OR UPDATE OR DELETE ON grants
    FOR EACH STATEMENT EXECUTE FUNCTION modhost_catalog_changed();
CREATE TRIGGER catalog_changed BEFORE INSERT OR UPDATE OR DELETE ON profile_documents
    FOR EACH STATEMENT EXECUTE FUNCTION modhost_catalog_changed();
CREATE TRIGGER catalog_changed BEFORE INSERT OR UPDATE OR DELETE ON skills
    FOR EACH STATEMENT EXECUTE FUNCTION modhost_catalog_changed();
CREATE TRIGGER catalog_changed BEFORE INSERT OR UPDATE OR DELETE ON skill_assignments
    FOR EACH STATEMENT EXECUTE FUNCTION modhost_catalog_changed();
CREATE TRIGGER catalog_changed BEFORE INSERT OR UPDATE OR DELETE ON skill_labels
    FOR EACH STATEMENT EXECUTE FUNCTION modhost_catalog_changed();
CREATE TRIGGER catalog_changed BEFORE INSERT OR UPDATE OR DELETE ON sign_ins
    FOR EACH STATEMENT EXECUTE FUNCTION modhost_catalog_changed();
CREATE TRIGGER catalog_changed BEFORE INSERT OR UPDATE OR DELETE ON paused_hooks
    FOR EACH STATEMENT EXECUTE FUNCTION modhost_catalog_changed();

CREATE FUNCTION modhost_announce() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('modhost', TG_ARGV[0]);
    RETURN NULL;
END $$;

CREATE TRIGGER lease_moved AFTER INSERT OR UPDATE OF host_id OR DELETE ON leases
    FOR EACH ROW EXECUTE FUNCTION modhost_announce('hosts');
CREATE TRIGGER host_moved AFTER INSERT OR DELETE ON hosts
    FOR EACH ROW EXECUTE FUNCTION modhost_announce('hosts');
CREATE TRIGGER prompt_waits AFTER UPDATE OF status ON job_runs
    FOR EACH ROW WHEN (NEW.status = 'waiting') EXECUTE FUNCTION modhost_announce('prompts');
