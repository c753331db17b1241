CREATE TRIGGER catalog_changed BEFORE INSERT OR UPDATE OR DELETE ON rate_limits
    FOR EACH STATEMENT EXECUTE FUNCTION modhost_catalog_changed();
CREATE TRIGGER catalog_changed BEFORE INSERT OR UPDATE OR DELETE ON operator_tokens
    FOR EACH STATEMENT EXECUTE FUNCTION modhost_catalog_changed();
CREATE TRIGGER catalog_changed BEFORE INSERT OR UPDATE OR DELETE ON accepted_tools
    FOR EACH STATEMENT EXECUTE FUNCTION modhost_catalog_changed();
