-- A table in which each role sees and writes its own rows.
CREATE TABLE notes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner name NOT NULL DEFAULT session_user,
    body text NOT NULL
);
ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
ALTER TABLE notes FORCE ROW LEVEL SECURITY;
-- session_user is the login, which SET ROLE does not change.
CREATE POLICY own_rows ON notes USING (owner = session_user);
GRANT SELECT, INSERT, UPDATE, DELETE ON notes TO perpro_people;

INSERT INTO notes (owner, body) VALUES ('alice', 'for alice'), ('bob', 'for bob');
