-- What `modhost policy` has set: a JSON object of values by dotted key.
ALTER TABLE mods ADD COLUMN policy TEXT NOT NULL DEFAULT '{}';
-- 1 while an MCP server's secrets are stored under their bare keys. The host then binds them to the installed release's
-- destination, which SQL cannot work out from a manifest.
ALTER TABLE mods ADD COLUMN has_unbound_secrets BIGINT NOT NULL DEFAULT 0;
UPDATE mods SET has_unbound_secrets = 1
WHERE id IN (SELECT mod_id FROM mod_values WHERE kind = 'secret') AND (
    current_release IS NOT NULL
    -- An uninstall has deleted the manifest. A server was connected, and has no version.
    OR (id IN (SELECT mod_id FROM audit WHERE action = 'connect' AND outcome = 'ok')
        AND '' = (SELECT version FROM release_history WHERE mod_id = id ORDER BY at_micros DESC LIMIT 1)));
