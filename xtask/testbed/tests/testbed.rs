//! The test servers, judged through `psql` and `pgbench`.

use std::net::TcpStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Signal, kill_current_process_group};
use testbed::{Postgres, Proxy, find_postgres, postgres_url};

/// Sends each statement as its own message, on one connection.
fn psql(url: &str, statements: &[&str]) -> Result<String, String> {
    let mut psql = Command::new(find_postgres().unwrap().join("psql"));
    psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", url]).args(statements.iter().flat_map(|sql| ["-c", sql]));
    let output = psql.output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

fn port_and_folder(url: &str) -> String {
    psql(url, &["show port", "show data_directory"]).unwrap()
}

fn is_gone(port_and_folder: &str) -> bool {
    let (port, data) = port_and_folder.split_once('\n').unwrap();
    !Path::new(data).parent().unwrap().exists() && TcpStream::connect(format!("127.0.0.1:{port}")).is_err()
}

#[test]
fn a_cluster_takes_settings_survives_a_crash_and_goes_when_dropped() {
    let postgres = Postgres::start_with(&[("cluster_name", r"it's a\b")]);
    let url = postgres.new_database();
    assert_eq!(psql(&url, &["show cluster_name", "show fsync"]).unwrap(), "it's a\\b\non");
    assert!(postgres.bin("pg_dump").is_file());

    psql(&url, &["create table kept as select 1", "create unlogged table lost as select 1"]).unwrap();
    postgres.restart();
    assert_eq!(psql(&url, &["select count(*) from kept", "select count(*) from lost"]).unwrap(), "1\n0");

    let place = port_and_folder(&url);
    drop(postgres);
    assert!(is_gone(&place));
}

#[test]
#[should_panic(expected = "no_such_setting")]
fn a_server_that_cannot_start_says_why() {
    Postgres::start_with(&[("no_such_setting", "1")]);
}

#[test]
fn a_cluster_goes_when_its_process_is_killed() {
    const NOTE: &str = "TESTBED_VICTIM_NOTE";
    if let Some(note) = env::var_os(NOTE) {
        fs::write(note, port_and_folder(&postgres_url())).unwrap();
        kill_current_process_group(Signal::KILL).unwrap();
    }
    let note = tempfile::NamedTempFile::new().unwrap();
    let mut victim = Command::new(env::current_exe().unwrap());
    victim.arg("a_cluster_goes_when_its_process_is_killed").env(NOTE, note.path()).process_group(0);
    assert_eq!(victim.output().unwrap().status.signal(), Some(9));

    let place = fs::read_to_string(note.path()).unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_gone(&place) {
        assert!(Instant::now() < deadline, "left behind: {place}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn each_shared_database_is_fresh() {
    for _ in 0..2 {
        assert_eq!(psql(&postgres_url(), &["create table t (n int)", "show max_connections"]).unwrap(), "300");
    }
}

#[test]
fn a_cut_loses_the_commit_or_only_its_reply() {
    let url = postgres_url();
    psql(&url, &["create table t (n int)"]).unwrap();
    let proxy = Proxy::start(&url);
    let insert = |n: u32| psql(&proxy.url(), &["BEGIN", &format!("insert into t values ({n})"), "COMMIT"]).is_ok();

    proxy.cut_after(b"COMMIT", 2);
    assert_eq!([insert(1), insert(2), insert(3)], [true, false, true]);
    proxy.cut_before(b"COMMIT", 1);
    assert_eq!([insert(4), insert(5)], [false, true]);

    assert_eq!(proxy.cuts(), 2);
    assert_eq!(psql(&url, &["select array_agg(n order by n) from t"]).unwrap(), "{1,2,3,5}");
}

#[test]
fn a_cut_after_a_bound_parameter_lets_the_statement_finish() {
    let url = postgres_url();
    psql(&url, &["create table t (n int)"]).unwrap();
    let script = tempfile::NamedTempFile::new().unwrap();
    fs::write(&script, "insert into t select :n from pg_sleep(0.1)").unwrap();
    let proxy = Proxy::start(&url);
    proxy.cut_after(b"424242", 3);

    let mut pgbench = Command::new(find_postgres().unwrap().join("pgbench"));
    pgbench.args(["-n", "-Mprepared", "-t5", "-Dn=424242", "-f"]).arg(script.path()).arg(proxy.url());
    assert!(!pgbench.output().unwrap().status.success());
    assert_eq!(psql(&url, &["select count(*) from t"]).unwrap(), "3");
}
