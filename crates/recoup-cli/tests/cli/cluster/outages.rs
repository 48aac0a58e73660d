//! The store goes away under nodes that are at work.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use testbed::Postgres;

use crate::support::{World, until, wait_for};

/// Other commands give up after a minute, and one try to connect takes up to 10 s.
const PAST_PATIENCE: Duration = Duration::from_secs(75);

/// One run's command ends during the outage, one's outlasts it, and one's statement is cut off by it.
fn pipelines() -> String {
    let command = |file| format!("{{ run: 'echo begun >> trace; {}; echo ended >> trace' }}", wait_for(file));
    format!(
        "brief: {{ tasks: {{ t: {} }} }}
long: {{ tasks: {{ t: {} }} }}
book: {{ tasks: {{ t: {{ sql: [insert into booked values (1), select pg_sleep(seconds) from nap] }} }} }}",
        command("down"),
        command("up")
    )
}

#[test]
fn servers_ride_out_an_outage_longer_than_their_lease_and_any_commands_patience() {
    let server = Postgres::start();
    let world = World::on(&server.new_database());
    world.define_with("lease: 6s", &pipelines());
    world.execute("create table booked (n int)");
    // A crash empties an unlogged table, so the statement is quick the next time.
    world.execute("create unlogged table nap as select 600 as seconds");
    let mut busy = world.node("busy");
    let runs = ["brief", "long", "book"].map(|name| world.queue(name, 1).remove(0));
    let sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    until("all are at work", || world.trace().len() == 2 && world.number(sleeping) == 1);
    world.move_to_another_host(&busy);
    let mut idle = world.node("idle");

    server.restart_after(|| {
        let began = Instant::now();
        world.write("down", "");
        busy.until_it_says("cannot write to the store");
        until("the outage is a long one", || began.elapsed() > PAST_PATIENCE);
        // The idle node is back first, and finds the other's time run out.
        busy.signal(Signal::STOP);
    });
    idle.until_it_says("the store is back");
    std::thread::sleep(Duration::from_millis(700));
    busy.signal(Signal::CONT);
    busy.until_it_says("the store is back");
    world.write("up", "");
    until("all have ended", || world.runs("success,failed") == 3);
    assert_eq!(
        runs.map(|run| world.task(&run, "t")).map(|task| format!("{} {}", task["state"], task["attempts"])),
        ["\"success\" 1"; 3]
    );
    assert_eq!(world.trace(), ["begun", "begun", "ended", "ended"]);
    assert_eq!((world.number("select count(*) from booked"), world.pages().len()), (1, 0));
}
