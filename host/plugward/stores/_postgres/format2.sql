-- From format 1 to format 2. Sent as one query, so it is applied whole or not at all.

-- Every read and every commit of a format 1 worker names this column. Without it, one that is still
-- running can allow nothing. The statement waits for their commits in flight.
ALTER TABLE {schema}.records RENAME COLUMN revision TO rev;
ALTER TABLE {schema}.records ADD COLUMN checksum bigint;
ALTER TABLE {schema}.log ADD COLUMN checksum bigint;
UPDATE {schema}.store_format SET version = 2;

CREATE TABLE {schema}.log_labels (
    position bigint PRIMARY KEY,
    at float8,
    outcome bigint,
    tool text COLLATE "C",
    session_key bigint,
    principal bigint,
    call_id bigint
);
CREATE INDEX log_by_outcome ON {schema}.log_labels (outcome, position);
CREATE INDEX log_by_tool ON {schema}.log_labels (tool, position);
CREATE INDEX log_by_session_key ON {schema}.log_labels (session_key, position);
CREATE INDEX log_by_principal ON {schema}.log_labels (principal, position)
    WHERE principal IS NOT NULL;
CREATE INDEX log_by_call_id ON {schema}.log_labels (call_id, position) WHERE call_id IS NOT NULL;
CREATE TABLE {schema}.log_spans (block bigint PRIMARY KEY, earliest float8, latest float8);

CREATE TABLE {schema}.upkeep (indexed bigint NOT NULL, upgrading boolean NOT NULL);
INSERT INTO {schema}.upkeep VALUES (0, true);

DROP PROCEDURE IF EXISTS {schema}.commit_batch;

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
    written_checksums bigint[],
    deleted_keys text[],
    log_ids text[],
    log_bodies bytea[],
    log_checksums bigint[],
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
    IF current_setting('enable_seqscan') = 'on' THEN  -- behind a pooler, the session is not ours
        SET LOCAL enable_seqscan = off;
        SET LOCAL enable_bitmapscan = off;
        SET LOCAL jit = off;
        SET LOCAL plan_cache_mode = force_generic_plan;
    END IF;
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
        (SELECT rev FROM {schema}.records WHERE key = seen.key COLLATE "C"), 0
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
    SELECT key, new_revision, value, checksum
    FROM unnest(written_keys, written_values, written_checksums) AS new (key, value, checksum)
    ON CONFLICT (key) DO UPDATE
    SET rev = excluded.rev, value = excluded.value, checksum = excluded.checksum;

    IF trim_through > 0 THEN
        PERFORM pg_advisory_xact_lock(space, log_start);  -- two trims could lock rows in two orders
        DELETE FROM {schema}.log WHERE position <= trim_through;
        DELETE FROM {schema}.log_labels WHERE position <= trim_through;
        DELETE FROM {schema}.log_spans WHERE block < trim_through / 1024;
    END IF;
    IF cardinality(log_ids) > 0 THEN
        -- A lock that no other commit wants. It shows `await_appends` that positions are taken.
        PERFORM pg_advisory_xact_lock(space, (txid_current() % 2147483648)::integer);
        INSERT INTO {schema}.log (id, body, checksum)
        SELECT * FROM unnest(log_ids, log_bodies, log_checksums);
    END IF;
    COMMIT;
END $$;
