-- The business tables. Only `invoices` has a unique key, so that a row which is written twice shows.
-- Each row notes which process wrote it, in which transaction, and its place in one sequence.
create sequence ticks;
create table stamped (
    job int not null,
    id int not null default 0,
    amount bigint not null default 0,
    writer int not null default current_setting('application_name')::int,
    tick bigint not null default nextval('ticks'),
    transaction bigint not null default txid_current()
);
create table invoices (like stamped including defaults, payee int not null, primary key (job, id));
create table postings (like stamped including defaults);
create table payouts (like stamped including defaults);
create index on payouts (job);
create table journal (like stamped including defaults, step text not null);
create table fires (logical_time timestamptz not null, at timestamptz not null default clock_timestamp());
create table orders (number bigint not null, key text not null);

-- What the engine claims, noted in its own transactions, so that neither a crash nor pruning hides it.
create function micros(timestamptz) returns bigint return (extract(epoch from $1) * 1000000)::bigint;

create table claims (run text not null, state text not null, tick bigint not null default nextval('ticks'));
create index on claims (run);
create function note_claim() returns trigger language plpgsql as $$ begin
    insert into claims values (new.id, new.state);
    return null;
end $$;
create trigger note_claim after update on recoup_run
    for each row when (new.state <> old.state and new.pipeline = 'settlement') execute function note_claim();

-- Process 0 is nobody.
create table takings (lease text not null, process int not null, tick bigint not null default nextval('ticks'));
create index on takings (tick);
create function note_taking() returns trigger language plpgsql as $$ begin
    insert into takings values (coalesce(new.name, old.name),
        case tg_op when 'DELETE' then 0 else current_setting('application_name')::int end);
    return null;
end $$;
create trigger note_first_taking after insert on recoup_lease
    for each row when (new.node is not null) execute function note_taking();
create trigger note_taking after update on recoup_lease
    for each row when (new.node is not null and new.epoch <> old.epoch) execute function note_taking();
create trigger note_release after delete on recoup_lease
    for each row when (old.node is not null) execute function note_taking();

create table intents (item_key text not null, sender int not null, at timestamptz not null);
create function note_intents() returns trigger language plpgsql as $$ begin
    insert into intents
    select (select item_key from recoup_item i where i.id = changed.id), current_setting('application_name')::int,
        clock_timestamp()
    from changed where state = 'in_flight';
    return null;
end $$;
create trigger note_intents after update on recoup_open_item referencing new table as changed
    for each statement execute function note_intents();
