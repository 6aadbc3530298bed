BEGIN TRANSACTION;
CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    -- A digest of the owner, the tool's definition, the arguments and the rules that hold them.
    binding TEXT NOT NULL,
    -- The subject, or the name of a deployment token.
    requester TEXT NOT NULL,
    workspace TEXT NOT NULL,
        context TEXT,
    -- Who asks for what, and the rules that hold it, as JSON.
    request TEXT NOT NULL,
    -- pending, approved, denied or used
    state TEXT NOT NULL,
    -- The call that used it.
    call TEXT,
    created BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    kept BIGINT NOT NULL
);
CREATE TABLE checkpoints (
    stream TEXT NOT NULL,
    segment BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    hash TEXT NOT NULL,
    closed BIGINT NOT NULL,
    signature BLOB NOT NULL,
    PRIMARY KEY (stream, segment)
);
INSERT INTO "checkpoints" VALUES('01a2e115-a2ad-7e5b-9acd-0531565438f7',1,1,'5ed07ca656d8e05e160cfb9e034a77e188e74f47b49a2630f9e4777daaf8e9ba',1,X'2973F3D860C54DB1B02FC9B615E36860A0E798057E97A9609E13500400A95F3D719408FDCA22365B2E8F22A4AF29ECFC46DE99589CB9CD6DF93779968DCA9006');
INSERT INTO "checkpoints" VALUES('01a2e115-a2f7-7fc3-bbc8-4b2fc5268b7f',1,1,'be47c0956cfa95ed7f6d810d1d5ecd9bcd73299297a0d03744aae433bfde4f36',1,X'1913977AE58790DB7F26FC2925D1F3DF7CCC11C415697B0C4B262FBFE5C9C73D33251F9B756071D97B877344AA6EA04EAF0AD4199656FC7122E30A77A9313204');
INSERT INTO "checkpoints" VALUES('01a2e115-a39e-7474-92ce-458c42f6b63b',1,1,'c3f3f9c94f5be773023f1d17dcfa7c3b39fa915934eb164c5c76daa2b3b98c79',1,X'3209028D0E454E9EDCEB772BF4B0C49916514C8488C2F54587B792645397E0F17ABB5001D6DE8499F7C22077F4A24A100A986A7D3D4BC1413B15A9C8E2CB6C0C');
CREATE TABLE counters (name TEXT PRIMARY KEY, value BIGINT NOT NULL);
INSERT INTO "counters" VALUES('changes',1);
INSERT INTO "counters" VALUES('format',1);
CREATE TABLE cutoffs (
    -- subject, context or credential; or holdings, which refuses nothing and says that what is held
    -- for a subject has changed
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    -- Empty for all.
    workspace TEXT NOT NULL,
    at BIGINT NOT NULL,
    change BIGINT NOT NULL,
    PRIMARY KEY (kind, name, workspace)
);
CREATE TABLE definitions (
    upstream TEXT NOT NULL,
    tool TEXT NOT NULL,
    digest TEXT NOT NULL,
    definition TEXT NOT NULL,
    -- When it last became the tool's current definition.
    seen BIGINT NOT NULL,
    -- new, shown or accepted
    state TEXT NOT NULL,
    PRIMARY KEY (upstream, tool, digest)
);
CREATE TABLE keys (
    purpose TEXT NOT NULL,
    generation BIGINT NOT NULL,
    material BLOB NOT NULL,
    created BIGINT NOT NULL,
    PRIMARY KEY (purpose, generation)
);
INSERT INTO "keys" VALUES('checkpoints',1,X'09581C8275A5788AD48A9FF144571C4604C47D9238F2A7D13A22C4B2B730404C',1799072621215225);
CREATE TABLE operations (
    id TEXT PRIMARY KEY,
    -- A digest of the owner, the tool and the arguments.
    binding TEXT NOT NULL,
    call TEXT NOT NULL,
    outcome TEXT NOT NULL,
    write TEXT NOT NULL,
    expires BIGINT NOT NULL
);
CREATE TABLE records (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    -- Both empty for what is nobody's.
    subject TEXT NOT NULL,
    workspace TEXT NOT NULL,
    -- Names the master key.
    key TEXT NOT NULL,
    -- A nonce, then JSON under AES-256-GCM-SIV, bound to the first four columns.
    sealed BLOB NOT NULL,
    version BIGINT NOT NULL,
    -- Until then, one process is refreshing it.
    leased BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    PRIMARY KEY (kind, id)
);
CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    -- Null for a token delegated from a deployment token.
    subject TEXT,
    workspace TEXT NOT NULL CHECK (workspace <> ''),
    context TEXT CHECK (context <> ''),
    -- All that it stands for, with its mandate and its ancestors, as JSON.
    identity TEXT NOT NULL,
    -- The credential that it was traded for, and the first in that line.
    parent TEXT,
    root TEXT NOT NULL,
    max_calls BIGINT,
    spent BIGINT NOT NULL,
    -- Whether a client that signed in has presented it.
    used BIGINT NOT NULL,
    created BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    expires BIGINT NOT NULL,
    revoked BIGINT,
    revoked_in_change BIGINT
);
INSERT INTO "tokens" VALUES('01a2e115-a2b7-7326-8345-94b826713ee4','ed543870d32f1ce8da9dc18a7cfae6fcc1c44496f24675bf0d79861bfee939bd','local:alice','default',NULL,'{"principal":{"subject":"local:alice"},"name":null,"actors":[],"client":null,"workspace":"default","context":null,"groups":[],"scopes":[],"claims":"{}","minter":null,"mandate":{"id":"01a2e115-a2b7-7326-8345-94b826713ee4","objective":null,"tools":null,"when":null,"max_calls":1},"parent":null}',NULL,'01a2e115-a2b7-7326-8345-94b826713ee4',1,0,0,1799072621241345,'root',4954832621109326,NULL,NULL);
INSERT INTO "tokens" VALUES('01a2e115-a30b-78dd-97f3-b69584ea2970','96bdad0ed115e0d08f33f5576435d22f09622e73600db274c9602f0dacacd06a','local:bob','default',NULL,'{"principal":{"subject":"local:bob"},"name":null,"actors":[],"client":null,"workspace":"default","context":null,"groups":[],"scopes":[],"claims":"{}","minter":null,"mandate":null,"parent":null}',NULL,'01a2e115-a30b-78dd-97f3-b69584ea2970',NULL,0,0,1799072621375738,'root',4954832621285597,1799072621447763,1);
CREATE TABLE used (
    digest TEXT PRIMARY KEY,
    expires BIGINT NOT NULL
);
CREATE TABLE votes (
    approval TEXT NOT NULL REFERENCES approvals ON DELETE CASCADE,
    rule TEXT NOT NULL,
    -- A subject, or an operator's account, which has no colon.
    approver TEXT NOT NULL,
    approves BIGINT NOT NULL,
    note TEXT,
    at BIGINT NOT NULL,
    PRIMARY KEY (approval, rule)
);
CREATE INDEX tokens_by_subject ON tokens (subject);
CREATE INDEX tokens_by_context ON tokens (context);
CREATE INDEX tokens_by_parent ON tokens (parent);
CREATE INDEX tokens_by_root ON tokens (root);
CREATE INDEX tokens_by_end ON tokens (coalesce(revoked, expires)) WHERE parent IS NOT NULL;
CREATE INDEX tokens_by_change ON tokens (revoked_in_change);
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
CREATE INDEX cutoffs_by_change ON cutoffs (change);
CREATE INDEX operations_by_expiry ON operations (expires);
CREATE INDEX approvals_by_binding ON approvals (binding, expires);
CREATE INDEX approvals_by_expiry ON approvals (expires);
CREATE INDEX approvals_by_end ON approvals (kept);
CREATE INDEX records_by_subject ON records (subject, workspace, kind);
CREATE INDEX records_by_expiry ON records (expires);
COMMIT;
