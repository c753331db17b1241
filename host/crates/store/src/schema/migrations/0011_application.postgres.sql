CREATE TRIGGER catalog_changed BEFORE INSERT OR UPDATE OR DELETE ON declarations
    FOR EACH STATEMENT EXECUTE FUNCTION modhost_catalog_changed();
CREATE TRIGGER catalog_changed BEFORE INSERT OR UPDATE OR DELETE ON erased_users
    FOR EACH STATEMENT EXECUTE FUNCTION modhost_catalog_changed();
