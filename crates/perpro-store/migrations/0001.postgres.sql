CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN RAISE EXCEPTION '%', TG_ARGV[0]; END $$;

CREATE TRIGGER tokens_are_bound
BEFORE UPDATE OF id, hash, subject, workspace, context, identity, parent, root, max_calls,
    created, created_by, expires ON tokens
FOR EACH ROW EXECUTE FUNCTION refuse('a token is bound for life');

CREATE TRIGGER tokens_get_nothing_back BEFORE UPDATE OF spent, revoked ON tokens FOR EACH ROW
WHEN (NEW.spent < OLD.spent OR (OLD.revoked IS NOT NULL AND NEW.revoked IS NULL))
EXECUTE FUNCTION refuse('spending and revocation are final');
