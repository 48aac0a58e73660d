create table if not exists recoup_outbox (
    id {id},
    event_id {uuid} not null default ({new_uuid}),
    topic text not null check (length(topic) <= 500),
    partition_key text check (length(partition_key) <= 500),
    payload text,
    payload_bytes {bytes},
    headers text,
    status text not null default 'init',
    attempts bigint not null default 0,
    last_error text,
    created_at {instant} not null default ({current_instant}),
    sent_at {instant},
    constraint give_payload_or_payload_bytes check ((payload is null) <> (payload_bytes is null))
);
create index if not exists recoup_outbox_status on recoup_outbox (status, id);
