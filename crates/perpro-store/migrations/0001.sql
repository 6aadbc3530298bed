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
    subject TEXT NOT NULL,
    groups TEXT NOT NULL,
    actors TEXT NOT NULL,
    workspace TEXT NOT NULL,
    context TEXT,
    created BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    expires BIGINT NOT NULL,
    revoked BIGINT,
    revoked_in_change BIGINT
);
CREATE INDEX tokens_by_subject ON tokens (subject);
CREATE INDEX tokens_by_context ON tokens (context);
CREATE INDEX tokens_by_change ON tokens (revoked_in_change);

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
