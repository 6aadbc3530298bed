-- How many bytes of its file a checkpoint covers, and when it was stored. Neither is signed.
ALTER TABLE checkpoints ADD COLUMN length BIGINT NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN at BIGINT;

-- The files of every replica's evidence, in pieces. Empty on SQLite.
CREATE TABLE evidence (
    stream TEXT NOT NULL,
    segment BIGINT NOT NULL,
    start BIGINT NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (stream, segment, start)
);

-- The last record of each stream that retention has deleted, under a signature of its own.
CREATE TABLE retired (
    stream TEXT PRIMARY KEY,
    segment BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    hash TEXT NOT NULL,
    closed BIGINT NOT NULL,
    signature BLOB NOT NULL,
    length BIGINT NOT NULL
);

CREATE INDEX used_by_expiry ON used (expires);
