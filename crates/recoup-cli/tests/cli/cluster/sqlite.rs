//! Several processes on one SQLite file, and a disk that fills up.

use std::{fmt::Write, process::Command};

use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::{RUN, Running, World, until, wait_for};

const INVOICES: i64 = 30_000;
const SUPPLIERS: i64 = 10;

#[test]
fn two_servers_on_one_file_do_each_task_once() {
    let world = World::sqlite();
    let pipeline = format!(
        "job:
  tasks:
    call: {{ run: 'echo $NODE >> trace; {}' }}
    book: {{ after: [call], sql: 'insert into booked values (:run_id)' }}",
        wait_for("go")
    );
    world.define_with("workers: 2", &pipeline);
    world.execute("create table booked (run text)");
    let _nodes = ["a", "b"].map(|name| world.node(name));
    world.queue("job", 30);
    until("both are at work", || world.trace().len() == 4);
    world.write("go", "");
    world.until_runs("success", 30);
    let booked = ["run", "distinct run"].map(|what| world.number(&format!("select count({what}) from booked")));
    assert_eq!((world.trace().len(), booked), (30, [30, 30]));
}

#[test]
fn a_long_sql_task_costs_no_process_its_lease() {
    let world = World::sqlite();
    // It holds the file until its timeout, which is longer than the lease on any machine.
    let endless =
        "with recursive c(n) as (select 1 union all select n + 1 from c) insert into booked select max(n) from c";
    let pipelines = format!(
        "call: {{ tasks: {{ t: {{ run: 'echo $NODE >> trace; {}' }} }} }}
long: {{ tasks: {{ t: {{ sql: '{endless}', timeout: 4s }} }} }}",
        wait_for("go")
    );
    world.define_with("lease: 3s\nworkers: 1", &pipelines);
    world.execute("create table booked (n bigint)");
    let _calling = world.node("a");
    let call = world.queue("call", 1).remove(0);
    until("the command runs", || world.trace().len() == 1);
    let _others = ["b", "c"].map(|name| world.node(name));
    let long = world.queue("long", 1).remove(0);
    world.until_runs("failed", 1);
    world.write("go", "");
    until("both have ended", || world.runs("success,failed") == 2);
    assert_eq!(world.task(&call, "t")["state"], "success");
    assert_eq!(world.task(&long, "t")["error"], "timed out after 4s");
    assert_eq!(world.number("select sum(crashes) from recoup_task"), 0);
}

/// A world whose invoices take more room than [`with_little_room`] gives.
fn many_invoices() -> World {
    let (world, mut invoices) = (World::sqlite(), "Ref,Supplier,Total\n".to_owned());
    (0..INVOICES).for_each(|n| writeln!(invoices, "invoice-{n},supplier-{},1.00", n % SUPPLIERS).unwrap());
    world.write("invoices.csv", invoices);
    world.exits(0, "migrate");
    world
}

/// No file of the process can grow past 1 MiB. A write beyond that fails, as on a full disk.
fn with_little_room(world: &World, arguments: &str) -> Running {
    let (recoup, mut shell) = (world.command(arguments), Command::new("sh"));
    shell.args(["-c", "trap '' XFSZ; ulimit -S -f 2048; exec \"$@\"", "sh"]).arg(recoup.get_program());
    shell.args(recoup.get_args()).current_dir(world.path(""));
    Running::start(shell.envs(recoup.get_envs().filter_map(|(name, value)| Some((name, value?)))))
}

fn assert_partly_imported(world: &World) {
    let imported = world.number("select count(*) from invoices");
    assert!((1..INVOICES).contains(&imported), "{imported}");
    assert_eq!(world.task(&world.run_id(), "import")["state"], "running");
}

fn assert_nothing_lost_or_repeated(world: &World) {
    let import = world.task(&world.run_id(), "import");
    assert_eq!([&import["attempts"], &import["read"], &import["written"]], [1, INVOICES, INVOICES]);
    let owed: Vec<_> = (0..SUPPLIERS).map(|n| (format!("supplier-{n}"), 100 * INVOICES / SUPPLIERS)).collect();
    assert_eq!((world.paid(), world.payouts(), world.pages().len()), (owed.clone(), owed, 0));
}

#[test]
fn a_full_disk_stops_a_run_and_the_same_command_resumes_it() {
    let world = many_invoices();
    with_little_room(&world, RUN).exits(1).says("the disk is full").says("recoup resume");
    assert_partly_imported(&world);
    world.exits(0, RUN);
    assert_nothing_lost_or_repeated(&world);
}

#[test]
fn a_server_waits_for_room_on_a_full_disk() {
    let world = many_invoices();
    world.queue("settlement", 1);
    let mut server = with_little_room(&world, "serve --listen 127.0.0.1:0");
    server.until_it_says("Work goes on once there is room");
    assert!(server.text(1).contains("store.db: the disk is full"), "{}", server.text(1));
    assert_partly_imported(&world);
    let maximum = rustix::process::getrlimit(Resource::Fsize).maximum;
    prlimit(Some(server.pid()), Resource::Fsize, Rlimit { current: maximum, maximum }).unwrap();
    world.until_runs("success", 1);
    assert_nothing_lost_or_repeated(&world);
}
