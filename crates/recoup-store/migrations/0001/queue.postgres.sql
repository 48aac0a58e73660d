
-- Both run with the owner's rights, so that a writer needs rights on the view alone.
create function {queue}_added() returns trigger language plpgsql security definer as $$
begin
    insert into {queue}_open (id, size, topic, partition_key, run_id)
    select id, coalesce(octet_length(payload), octet_length(payload_bytes))::bigint + coalesce(octet_length(headers), 0),
        topic, coalesce(chr(31) || feed || chr(31) || partition_key, partition_key), run_id
    from added;
    return null;
end $$;
create trigger added after insert on {queue}_event referencing new table as added
    for each statement execute function {queue}_added();

create function {queue}_removed() returns trigger language plpgsql security definer as $$
begin
    if exists (select 1 from removed join {queue}_open using (id)) then
        raise 'an event that is not sent cannot be deleted; use `recoup events discard` first';
    end if;
    return null;
end $$;
create trigger removed after delete on {queue}_event referencing old table as removed
    for each statement execute function {queue}_removed();

-- Otherwise a caller's temporary table could stand in for ours.
do $$ begin
    execute format('alter function {queue}_added() set search_path = %I, pg_temp', current_schema());
    execute format('alter function {queue}_removed() set search_path = %I, pg_temp', current_schema());
end $$;
revoke all on function {queue}_added(), {queue}_removed() from public;

-- Vacuum comes by however much is held, and never locks writers out to shorten the file.
alter table {queue}_open set (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false
);

-- No new event is left below this id, or can still appear there.
create table {queue}_floor (id bigint primary key);
insert into {queue}_floor values (0);
