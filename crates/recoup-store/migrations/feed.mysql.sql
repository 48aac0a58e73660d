create table if not exists recoup_outbox (
    id bigint not null auto_increment primary key,
    event_id char(36) comment 'If null, Recoup derives one: uuid() is not safe to replicate',
    topic varchar(500) not null,
    partition_key varchar(500),
    payload longtext,
    payload_bytes longblob,
    headers text,
    status varchar(16) not null default 'init',
    attempts bigint not null default 0,
    last_error text,
    created_at datetime(6) not null default current_timestamp(6),
    sent_at datetime(6),
    constraint give_payload_or_payload_bytes check ((payload is null) <> (payload_bytes is null)),
    index recoup_outbox_status (status, id)
) engine = InnoDB, character set = utf8mb4, collate = utf8mb4_bin;
