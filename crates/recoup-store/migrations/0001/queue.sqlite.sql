
create trigger {queue}_added after insert on {queue}_event begin
    insert into {queue}_open (id, size, topic, partition_key, run_id)
    values (new.id, length(cast(coalesce(new.payload, new.payload_bytes) as blob)) + coalesce(length(new.headers), 0),
        new.topic, coalesce(char(31) || new.feed || char(31) || new.partition_key, new.partition_key), new.run_id);
end;

create trigger {queue}_removed before delete on {queue}_event
when exists (select 1 from {queue}_open where id = old.id) begin
    select raise(abort, 'an event that is not sent cannot be deleted; use `recoup events discard` first');
end;

-- Some drivers bind strings as blobs, and a blob equals no text.
create trigger {queue}_insert instead of insert on {queue} begin
    insert into {queue}_event (event_id, topic, partition_key, payload, payload_bytes, headers)
    values (coalesce(cast(new.event_id as text), {new_uuid}), cast(new.topic as text), cast(new.partition_key as text),
        new.payload, new.payload_bytes, new.headers);
end;

create trigger {queue}_delete instead of delete on {queue} begin
    delete from {queue}_event where id = old.id;
end;
