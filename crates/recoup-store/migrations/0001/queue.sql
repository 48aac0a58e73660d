-- One queue. Sending an event deletes one narrow row, and leaves the wide one as it was written.

create table {queue}_event (
    id {id},
    event_id {uuid} not null default ({new_uuid}),
    topic text not null check (length(topic) <= 500),
    partition_key text check (length(partition_key) <= 500),
    payload text,
    payload_bytes {bytes},
    headers text,
    created_at {instant} not null default ({current_instant}),
    run_id text,
    failed_attempts bigint not null default 0,
    last_error text,
    discarded bigint not null default 0,
    discarded_at {instant},
    -- Of an event from another service's outbox: whose it is, the id that receivers see, and why it cannot be sent.
    feed text,
    feed_event_id text,
    fault text,
    constraint give_payload_or_payload_bytes check ((payload is null) <> (payload_bytes is null))
);

-- The events that are neither sent nor discarded. A trigger adds them.
-- It puts a feed's name, between two unit separators, in front of its keys, so that they block no other feed's.
create table {queue}_open (
    id {bigint} primary key,
    size bigint not null,
    held bigint not null default 0,
    failures bigint not null default 0,
    due_at bigint,
    status text not null default 'init',
    topic text not null,
    partition_key text,
    run_id text
);
create index {queue}_ready on {queue}_open (id) where status = 'init' and held = 0;
create index {queue}_topic on {queue}_open (topic, id) where status = 'init' and held = 0;
create index {queue}_waiting on {queue}_open (partition_key, id) where status <> 'init' or held = 1;
create index {queue}_failing on {queue}_open (id) where status <> 'init';
-- The sum keeps a search for one topic's retries off this index.
create index {queue}_retry on {queue}_open ((due_at + 0), id) where status = 'send_fail';
create index {queue}_topic_retry on {queue}_open (topic, due_at, id) where status = 'send_fail';
create index {queue}_critical on {queue}_open (partition_key) where status = 'critical';
create index {queue}_run on {queue}_open (run_id) where run_id is not null;

-- One row for each stretch of ids that were acknowledged together.
create table {queue}_sent (
    last_id {bigint} primary key,
    first_id bigint not null,
    sent_at {instant} not null
);

-- Other programs insert here to have an event published, and read back what became of it.
create view {queue} as
select id, event_id, topic, partition_key, payload, payload_bytes, headers,
    coalesce((select status from {queue}_open o where o.id = e.id),
        case when discarded = 1 then 'discarded' else 'send_success' end) as status,
    failed_attempts + coalesce((select 0 from {queue}_open o where o.id = e.id), 1 - discarded) as attempts,
    last_error, created_at,
    case when discarded = 0 and (select 0 from {queue}_open o where o.id = e.id) is null then
        (select sent_at from {queue}_sent s where s.last_id >= e.id order by s.last_id limit 1) end as sent_at,
    run_id, feed, feed_event_id, fault
from {queue}_event e;
