-- Times are microseconds since 1970. Lists are JSON arrays.

-- Raised by every change that a running gateway must notice.
INSERT INTO counters (name, value) VALUES ('changes', 0);

CREATE TABLE keys (
    purpose TEXT NOT NULL,
    generation BIGINT NOT NULL,
    material BLOB NOT NULL,
    created BIGINT NOT NULL,
    PRIMARY KEY (purpose, generation)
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
CREATE INDEX tokens_by_subject ON tokens (subject);
CREATE INDEX tokens_by_context ON tokens (context);
CREATE INDEX tokens_by_parent ON tokens (parent);
CREATE INDEX tokens_by_root ON tokens (root);
CREATE INDEX tokens_by_end ON tokens (coalesce(revoked, expires)) WHERE parent IS NOT NULL;
CREATE INDEX tokens_by_change ON tokens (revoked_in_change);

-- Issuers' tokens from before `at` are refused.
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
CREATE INDEX cutoffs_by_change ON cutoffs (change);

-- What may be used only once, for as long as it could be presented.
CREATE TABLE used (
    digest TEXT PRIMARY KEY,
    expires BIGINT NOT NULL
);

CREATE TABLE operations (
    id TEXT PRIMARY KEY,
    -- A digest of the owner, the tool and the arguments.
    binding TEXT NOT NULL,
    call TEXT NOT NULL,
    outcome TEXT NOT NULL,
    write TEXT NOT NULL,
    expires BIGINT NOT NULL
);
CREATE INDEX operations_by_expiry ON operations (expires);

-- The held arguments are in `records`, under the same id.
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
CREATE INDEX approvals_by_binding ON approvals (binding, expires);
CREATE INDEX approvals_by_expiry ON approvals (expires);
CREATE INDEX approvals_by_end ON approvals (kept);

-- One for each rule of an approval that a person has decided on.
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

-- What is held for people: sessions, sign-ins, grants, consents and linked accounts.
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
CREATE INDEX records_by_subject ON records (subject, workspace, kind);
CREATE INDEX records_by_expiry ON records (expires);

-- The latest checkpoint in each file of each evidence stream. A stream's first row registers it.
CREATE TABLE checkpoints (
    stream TEXT NOT NULL,
    segment BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    hash TEXT NOT NULL,
    closed BIGINT NOT NULL,
    signature BLOB NOT NULL,
    PRIMARY KEY (stream, segment)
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
