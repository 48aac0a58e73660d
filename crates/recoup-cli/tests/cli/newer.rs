//! A store that a newer version has written.

use recoup::FORMAT_VERSION;

use crate::support::*;

on_both!(every_command_refuses_a_newer_store, a_running_process_stops_when_its_store_is_migrated);

const REFUSAL: &str = "a newer Recoup wrote this store";
const WITHOUT_STORE: [&str; 9] =
    ["demo", "init", "token", "check", "explain", "help", "drill", "schema", "completions"];

impl World {
    /// Does what every migration ends with.
    fn migrate_to_the_next_format(&self) {
        self.execute(&format!("insert into recoup_schema values ({})", FORMAT_VERSION + 1));
        self.execute("delete from recoup_lease");
    }
}

fn every_command_refuses_a_newer_store(world: World) {
    world.exits(0, RUN);
    let (run, before) = (world.run_id(), world.transfer_requests());
    world.write("keys.txt", "a\n");
    world.migrate_to_the_next_format();
    let commands = format!(
        "migrate|run settlement|serve --listen 127.0.0.1:0|schedules|backfill settlement --from 2026-03-01 --to 2026-03-02|\
        resume {run}|pause settlement --why x|cancel {run} --why x|clear {run} pay --why x|mark {run} pay failed --why x|\
        relay|relay --drain|runs|show {run}|logs {run}|skips {run}|items|items show 1|items retry 1 --why x|events|\
        events retry --why x|incidents|alerts|audit|prune|nodes|cdc resume shop --existing-rows skip --why x"
    );
    for command in commands.split('|') {
        world.exits(1, command).says(REFUSAL).says("upgrade Recoup");
    }
    assert_eq!(world.transfer_requests(), before);

    let help = world.exits(0, "--help").stdout;
    let listed = help.split_once("Commands:").unwrap().1.lines().skip(1).take_while(|line| !line.is_empty());
    for name in listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next().filter(|name| !name.is_empty())) {
        let is_tried = commands.split('|').any(|command| command.split(' ').next() == Some(name));
        assert!(is_tried || WITHOUT_STORE.contains(&name), "`{name}` is not tried");
    }
}

fn a_running_process_stops_when_its_store_is_migrated(world: World) {
    let tasks = format!(
        "first: {{ run: 'touch began; {}' }}\n    second: {{ after: first, run: touch second }}",
        wait_for("go")
    );
    world.define(&format!("job:\n  tasks:\n    {tasks}"));
    let run = world.spawn("run job");
    until("its task has begun", || world.path("began").exists());
    let (server, mut relay) = (world.serve(), world.spawn("relay"));
    relay.until_it_says("Relaying");
    world.migrate_to_the_next_format();
    world.write("go", "");
    for process in [run, server, relay] {
        process.exits(1).says(REFUSAL);
    }
    assert!(!world.path("second").exists());
    assert_eq!(world.rows("select state from recoup_task where name = 'first'", "state"), [["running"]]);
}
