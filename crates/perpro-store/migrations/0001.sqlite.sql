CREATE TRIGGER tokens_are_bound
BEFORE UPDATE OF id, hash, subject, workspace, context, identity, parent, root, max_calls,
    created, created_by, expires ON tokens
BEGIN SELECT RAISE(ABORT, 'a token is bound for life'); END;

CREATE TRIGGER tokens_are_not_replaced BEFORE INSERT ON tokens
WHEN EXISTS (SELECT 1 FROM tokens WHERE id = NEW.id OR hash = NEW.hash)
BEGIN SELECT RAISE(ABORT, 'a token is bound for life'); END;

CREATE TRIGGER tokens_get_nothing_back BEFORE UPDATE OF spent, revoked ON tokens
WHEN NEW.spent < OLD.spent OR (OLD.revoked IS NOT NULL AND NEW.revoked IS NULL)
BEGIN SELECT RAISE(ABORT, 'spending and revocation are final'); END;
