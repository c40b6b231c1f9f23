-- Format 1, but for its `commit_batch`. A new store gets this and `format2.sql` in one query.

CREATE TABLE {schema}.store_format (version integer NOT NULL);
INSERT INTO {schema}.store_format VALUES (1);

-- "C" sorts UTF-8 by code point. The spare room lets an update stay on its page.
CREATE TABLE {schema}.records (
    key text COLLATE "C" PRIMARY KEY,
    revision bigint NOT NULL,
    value bytea NOT NULL
) WITH (fillfactor = 70);

CREATE TABLE {schema}.log (
    position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text COLLATE "C" NOT NULL,
    body bytea NOT NULL
);
CREATE INDEX log_by_id ON {schema}.log (id);

-- What became of each client's latest attempt to commit.
CREATE TABLE {schema}.receipts (
    client uuid PRIMARY KEY,
    attempt bigint NOT NULL,
    applied boolean NOT NULL,
    at timestamptz NOT NULL DEFAULT now()
);

-- Whether an attempt was applied. It waits for one that is being applied, and withdraws one that is
-- still on its way, so the answer is final.
CREATE FUNCTION {schema}.settle(this_client uuid, this_attempt bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    answer boolean;
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    INSERT INTO {schema}.receipts AS last VALUES (this_client, this_attempt, false)
    ON CONFLICT (client) DO UPDATE
    SET attempt = this_attempt, applied = last.applied AND last.attempt = this_attempt, at = now()
    WHERE last.attempt <= this_attempt
    RETURNING applied INTO answer;
    RETURN answer;
END $$;

-- Waits for the commits that hold log positions now. It holds up no commit.
CREATE FUNCTION {schema}.await_appends() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(classid::integer, objid::integer) FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 2 AND mode = 'ExclusiveLock'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND classid = '{schema}.records'::regclass::oid AND objid::integer >= 0;
END $$;
