CREATE SCHEMA {schema};
-- Format 1. Sent as one query, so it is applied whole or not at all.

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

-- Applies a batch, or gives the indexes in `expected_keys` of the keys that have changed.
-- It commits by itself, so no lock is ever held while the server waits for a client.
CREATE PROCEDURE {schema}.commit_batch(
    this_client uuid,
    this_attempt bigint,
    new_revision bigint,
    expected_keys text[],
    expected_revisions bigint[],
    written_keys text[],
    written_values bytea[],
    deleted_keys text[],
    log_ids text[],
    log_bodies bytea[],
    trim_through bigint,
    INOUT changed integer[]
) LANGUAGE plpgsql AS $$
DECLARE
    space constant integer := '{schema}.records'::regclass::oid::integer;
    log_start constant integer := -1;
    all_keys constant integer := -2;
    changing constant text[] := written_keys || deleted_keys;
    crowded boolean := false;
BEGIN
    -- The check below must see whatever committed while this waited for its locks.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    SET LOCAL lock_timeout = '250ms';
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;

    -- Advisory locks, because a key that is absent has no row to lock. They are shared for a key
    -- that was only read, and taken in one order, so batches cannot deadlock. The server has room
    -- for some 6,400 of them in all, so a giant batch takes one that stands for every key.
    IF cardinality(expected_keys) + cardinality(changing) > 2048 THEN
        SELECT count(DISTINCT key) > 2048 INTO crowded FROM unnest(expected_keys || changing) key;
    END IF;
    IF crowded THEN
        PERFORM pg_advisory_xact_lock(space, all_keys);
    ELSE
        PERFORM pg_advisory_xact_lock_shared(space, all_keys);
        PERFORM CASE WHEN alone THEN pg_advisory_xact_lock(id)
                     ELSE pg_advisory_xact_lock_shared(id) END
        FROM (
            SELECT hashtextextended(key, space) AS id,
                bool_or(place <= cardinality(changing)) AS alone
            FROM unnest(changing || expected_keys) WITH ORDINALITY AS touched (key, place)
            GROUP BY id ORDER BY id
        ) AS ordered;
    END IF;

    SELECT array_agg(place) INTO changed
    FROM unnest(expected_keys, expected_revisions) WITH ORDINALITY AS seen (key, revision, place)
    WHERE seen.revision <> coalesce(
        (SELECT revision FROM {schema}.records WHERE key = seen.key COLLATE "C"), 0
    );
    IF changed IS NOT NULL
        OR (cardinality(changing) = 0 AND cardinality(log_ids) = 0 AND trim_through = 0)
    THEN
        COMMIT;
        RETURN;
    END IF;

    INSERT INTO {schema}.receipts AS last VALUES (this_client, this_attempt, true)
    ON CONFLICT (client) DO UPDATE SET attempt = this_attempt, applied = true, at = now()
    WHERE last.attempt < this_attempt;
    IF NOT FOUND THEN
        RAISE 'this commit arrived after its client had withdrawn it';
    END IF;
    IF this_attempt = 1 THEN
        DELETE FROM {schema}.receipts WHERE client IN (
            SELECT client FROM {schema}.receipts WHERE at < now() - interval '7 days'
            LIMIT 100 FOR UPDATE SKIP LOCKED
        );
    END IF;

    IF cardinality(deleted_keys) > 0 THEN
        DELETE FROM {schema}.records WHERE key = ANY (deleted_keys COLLATE "C");
    END IF;
    INSERT INTO {schema}.records
    SELECT key, new_revision, value FROM unnest(written_keys, written_values) AS new (key, value)
    ON CONFLICT (key) DO UPDATE SET revision = excluded.revision, value = excluded.value;

    IF trim_through > 0 THEN
        PERFORM pg_advisory_xact_lock(space, log_start);  -- two trims could lock rows in two orders
        DELETE FROM {schema}.log WHERE position <= trim_through;
    END IF;
    IF cardinality(log_ids) > 0 THEN
        -- A lock that no other commit wants. It shows `await_appends` that positions are taken.
        PERFORM pg_advisory_xact_lock(space, (txid_current() % 2147483648)::integer);
        INSERT INTO {schema}.log (id, body) SELECT * FROM unnest(log_ids, log_bodies);
    END IF;
    COMMIT;
END $$;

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
