-- Times are microseconds since 1970, except in the two queues that other programs read.
-- Words in braces are filled in by each driver.

-- Each process that works on the store. Its `profile` says which work it can do.
create table recoup_node (
    id {id},
    host text not null,
    pid bigint not null,
    joined_at bigint not null,
    seen_at bigint not null,
    alive_until bigint not null,
    has_left bigint not null default 0,
    profile text not null
);

-- The right to drive one run or one destination. A takeover raises the epoch, and a release deletes the row.
create table recoup_lease (
    id {id},
    name text not null unique,
    node bigint,
    epoch bigint not null,
    turn bigint not null default 0
);

-- One row for each recent transaction, so that a commit whose reply was lost can be looked up.
create table recoup_commit (
    node bigint not null,
    step bigint not null,
    primary key (node, step)
){compact};

create table recoup_run (
    id text not null primary key,
    pipeline text not null,
    state text not null,
    logical_time bigint not null,
    date text not null,
    interval_start bigint not null,
    interval_end bigint not null,
    params text not null,
    cancel_requested bigint not null default 0,
    error text,
    started_at bigint not null,
    ended_at bigint,
    began_at bigint,
    timeout_at bigint,
    timed_out bigint not null default 0,
    deadline_at bigint,
    retries bigint not null default 0,
    waiting_for text,
    -- What pruning has begun to remove, the end up to which all logs are gone, and whether all details are.
    pruned text,
    logs_pruned_until bigint not null default 0,
    is_swept bigint not null default 0
);
-- For lists. The expression keeps the scheduler's statements, which want another order, off these two.
create index recoup_run_recent on recoup_run ((state || ''), started_at, id);
create index recoup_run_recent_of on recoup_run (pipeline, (state || ''), started_at, id);
create index recoup_run_logical on recoup_run (pipeline, logical_time);
create index recoup_run_ready on recoup_run (pipeline, logical_time, id) where state = 'queued' and waiting_for is null;
create index recoup_run_begun on recoup_run (pipeline, logical_time, id)
    where state = 'queued' and waiting_for is null and began_at is not null;
create index recoup_run_waiting on recoup_run (pipeline, logical_time, id)
    where state = 'queued' and waiting_for is not null;
create index recoup_run_active on recoup_run (pipeline) where state in ('running', 'settling');
create index recoup_run_cancelling on recoup_run (id) where cancel_requested = 1 and state in ('queued', 'failed');
create index recoup_run_deadline on recoup_run (deadline_at) where deadline_at is not null;
create index recoup_run_with_logs on recoup_run (ended_at, id) where ended_at > logs_pruned_until;
create index recoup_run_with_details on recoup_run (ended_at, id) where state = 'success' and is_swept = 0;

-- Why a run keeps an incident open. The incident closes with its last alarm.
create table recoup_run_alarm (
    run_id text not null,
    cause text not null,
    primary key (run_id, cause)
){compact};
create index recoup_run_alarm_cause on recoup_run_alarm (cause, run_id);

-- An operator's change to a run that a process drives. That process answers, and the operator's deletes the row.
create table recoup_run_edit (
    id bigint not null primary key,
    run_id text not null,
    request text not null,
    expires_at bigint not null,
    answer text
);

-- Its lock makes each fire happen once, and keeps `max_active_runs` across processes.
create table recoup_pipeline (
    name text not null primary key,
    paused bigint not null default 0,
    unpaused_at bigint,
    schedule text,
    seen_until bigint
);

create table recoup_missed_fire (
    pipeline text not null,
    logical_time bigint not null,
    primary key (pipeline, logical_time)
){compact};

create table recoup_task (
    run_id text not null,
    name text not null,
    position bigint not null,
    state text not null,
    attempts bigint not null,
    failures bigint not null,
    crashes bigint not null,
    due_at bigint,
    started_at bigint,
    ended_at bigint,
    error text,
    outputs text,
    generation bigint not null,
    primary key (run_id, name)
){compact};

create table recoup_task_log (
    run_id text not null,
    task text not null,
    attempt bigint not null,
    first_byte bigint not null,
    end_byte bigint not null,
    log text not null,
    primary key (run_id, task, attempt, first_byte)
);

create table recoup_checkpoint (
    run_id text not null,
    task text not null,
    generation bigint not null,
    chunks bigint not null,
    progress text,
    primary key (run_id, task)
){compact};

create table recoup_skip (
    run_id text not null,
    task text not null,
    row_number bigint not null,
    origin text not null,
    line bigint not null,
    class text not null,
    cause text not null,
    raw text not null,
    masked text,
    primary key (run_id, task, row_number)
);

-- Items of a batch that is not read to its end yet. They reserve nothing.
create table recoup_staged_item (
    run_id text not null,
    task text not null,
    item_key text not null,
    row_number bigint not null,
    digest text not null,
    idempotency_key text not null,
    body text not null,
    row_values text not null,
    amount text,
    primary key (run_id, task, item_key)
);

-- What the items released together have in common, frozen.
create table recoup_release (
    id {id},
    run_id text not null,
    task text not null,
    terms text not null
);

-- How each task last made its keys, so that an edit cannot pay a row again unnoticed.
create table recoup_key_rule (
    pipeline text not null,
    task text not null,
    destination text not null,
    template text not null,
    primary key (pipeline, task)
);

-- Item ids are handed out in blocks. Its lock also keeps two releases from racing for a key.
create table recoup_item_counter (last_id bigint not null);
insert into recoup_item_counter values (0);

-- An item with no row in recoup_open_item is closed: delivered, unless closed_as says otherwise.
create table recoup_item (
    id {bigint} primary key,
    destination text not null,
    item_key text not null,
    digest text,
    idempotency_key text not null,
    body text not null,
    row_values text not null,
    amount text,
    release_id bigint,
    outcome_topic text,
    closed_as text,
    created_at bigint not null,
    unique (item_key, destination)
);
create index recoup_item_closed_as on recoup_item (closed_as, id) where closed_as is not null;

-- Narrow and free of history, so that claiming costs the same however much was paid before.
create table recoup_open_item (
    id {bigint} primary key,
    destination text not null,
    state text not null,
    due_at bigint,
    -- Set while a request is out: whose it is, among the nodes that send. A claim leaves `due_at`, and so every index, alone.
    seat bigint,
    version bigint not null default 0,
    withdraw bigint not null default 0,
    cause text,
    progress text,
    last_error text,
    response text,
    -- Copied when it becomes critical, so that an incident is summed up from this table alone.
    amount text,
    release_id bigint
){roomy};
create index recoup_open_item_due on recoup_open_item (destination, due_at, id);

-- The items that a task waits for: its own in one range, and one range for each that it links to.
create table recoup_item_range (
    run_id text not null,
    task text not null,
    first_id bigint not null,
    last_id bigint not null,
    linked bigint not null,
    primary key (run_id, task, linked, first_id)
){compact};
create index recoup_item_range_run on recoup_item_range (run_id, linked, first_id, task, last_id);

create table recoup_item_attempt (
    item_id bigint not null,
    at bigint not null,
    action text not null,
    outcome text not null,
    reply text not null
);
create index recoup_item_attempt_item on recoup_item_attempt (item_id);

-- Old items that pruning had to leave whole, and will look at again.
create table recoup_spared_item (
    id {bigint} primary key,
    spared_at bigint not null
);
create index recoup_spared_item_at on recoup_spared_item (spared_at);

-- Other programs insert here to have an item sent.
create table recoup_submit (
    id {id},
    destination text not null,
    item_key text not null check (length(item_key) between 1 and 500),
    body text not null,
    amount text check (length(amount) <= 500),
    outcome_topic text check (length(outcome_topic) <= 500),
    constraint body_is_at_most_1_mib check (length(body) <= 1048576)
);
create index recoup_submit_destination on recoup_submit (destination, id);

create table recoup_destination (
    name text not null primary key,
    paused bigint not null default 0,
    restored_at bigint,
    -- The decimal places of its items' amounts, if a batch has shown that they are in minor units.
    scale bigint
);

-- The rate and the breaker of one kind of delivery to one destination, for other nodes and for a successor.
create table recoup_gate (
    name text not null primary key,
    state text
);

-- The outbox and the queue of alerts: see the folder 0001.
{queues}

-- Other services' outboxes, and how far each has been read.
create table recoup_feed (
    name text not null primary key,
    position text not null,
    -- How many of its events were acknowledged without being stored.
    sent_directly bigint not null
);

-- The polled rows that are taken, until each has been told the end of its event.
create table recoup_feed_link (
    feed text not null,
    row_id text not null,
    digest text not null,
    event bigint not null,
    taken_at bigint not null,
    stage bigint not null,
    shown text,
    primary key (feed, row_id)
){compact};
create index recoup_feed_link_stage on recoup_feed_link (feed, stage, event);

-- A consumer inserts here in the transaction that applies an event, so that a repeat collides.
create table recoup_inbox (
    consumer text not null,
    event_id text not null,
    received_at {instant} not null default ({current_instant}),
    primary key (consumer, event_id)
){compact};
create index recoup_inbox_received on recoup_inbox (received_at);

create table recoup_incident (
    id {id},
    uid text not null,
    cause text not null,
    state text not null default 'open',
    version bigint not null default 1,
    summary text not null,
    occurrences bigint not null,
    opened_at bigint not null,
    last_at bigint not null,
    notified_at bigint,
    paged text,
    round bigint not null default 0,
    acknowledged_at bigint,
    acknowledged_by text,
    resolved_at bigint,
    resolution text
);
create unique index recoup_incident_open on recoup_incident (cause) where resolved_at is null;
create index recoup_incident_unresolved on recoup_incident (id) where resolved_at is null;

-- Retries that `alerts.log` has not heard of yet.
create table recoup_digest (
    pipeline text not null,
    run_id text not null,
    task text not null,
    retries bigint not null default 1,
    since bigint not null,
    latest text not null,
    primary key (pipeline, run_id, task)
);

-- For charts: how many items and events there had ever been at the end of a minute, and how many were open.
create table recoup_sample (
    minute {bigint} primary key,
    items bigint not null,
    open_items bigint not null,
    last_item bigint not null,
    events bigint not null,
    open_events bigint not null,
    last_event bigint not null,
    -- The part of `events` that was never stored.
    direct_events bigint not null
);

-- How far pruning has come in each table.
create table recoup_pruned (
    name text not null primary key,
    last_id bigint not null,
    ended_before bigint not null
);

create table recoup_audit (
    id {id},
    at bigint not null,
    operator text not null,
    command text not null,
    target text not null,
    why text not null
);
