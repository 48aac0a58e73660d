//! PostgreSQL behind a pooler, over TLS, and with a default that would lose commits.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, chown},
    process::Command,
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use testbed::{PgBouncer, Postgres};

use crate::support::{RUN, World, owed, until};

const NOBODY: u32 = 65534;

fn psql(url: &str, sql: &str) -> String {
    let mut psql = Command::new(testbed::find_postgres().unwrap().join("psql"));
    let output = psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", url, "-c", sql]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[test]
fn three_nodes_work_through_pgbouncer_and_its_servers_restart() {
    let server = Postgres::start();
    let direct = server.new_database();
    let pooler = PgBouncer::start(&direct, 8);
    let world = World::on(&pooler.url());
    // The driver looks a type of the user's own up between parsing a statement and running it.
    let chain = "  chain:
    tasks:
      a: { run: echo $RECOUP_DATE }
      b: { after: [a], run: echo $RECOUP_DATE >> trace }
      c: { after: [b], sql: 'insert into moods values (:date, ''glad'') returning mood' }
";
    world.write("recoup.yaml", world.read("recoup.yaml").replace("lease: 2s", "lease: 15s") + chain);
    psql(&direct, "create type mood as enum ('glad'); create table moods (day date primary key, mood mood)");
    let nodes = ["a", "b", "c"].map(|name| world.node(name));
    world.queue("chain", 20);
    world.until_runs("success", 20);
    assert_eq!(world.number("select count(*) from pg_prepared_statements"), 0, "a session is left with our state");

    server.restart();
    until("the pooler has noticed", || world.spawn("runs").wait().code == Some(0));
    world.queue("settlement", 1);
    world.queue("chain", 30);
    world.until_runs("success", 31);
    until("the events are out", || world.json_lines("ledger.jsonl").len() == 3);
    assert_eq!((world.paid(), world.payouts()), (owed(), owed()));
    assert_eq!((world.trace().len(), world.number("select count(*) from moods"), world.pages().len()), (30, 30, 0));
    assert!(nodes.iter().all(|node| !node.text(1).contains("prepared statement")));
}

#[test]
fn statements_stay_prepared_on_a_direct_connection_unless_the_url_forbids_it() {
    let mut world = World::postgres();
    world.define("job: { tasks: { t: { sql: 'insert into seen select count(*) from pg_prepared_statements' } } }");
    world.execute("create table seen (n bigint)");
    world.exits(0, "run job --date 2026-03-01");
    world.store += "?statement-cache-capacity=0";
    world.exits(0, "run job --date 2026-03-02");
    assert_eq!([">", "="].map(|test| world.number(&format!("select count(*) from seen where n {test} 0"))), [1, 1]);
}

#[test]
fn tls_is_verified_and_a_wrong_authority_is_named() {
    let [ca, other] = ["ours", "theirs"].map(|name| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    });
    let (key, folder) = (KeyPair::generate().unwrap(), tempfile::tempdir().unwrap());
    let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &ca).unwrap();
    let for_server = |name: &str, text: String| {
        let path = folder.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        for path in [folder.path(), &path].into_iter().filter(|_| testbed::is_root()) {
            chown(path, Some(NOBODY), None).unwrap();
        }
        path.display().to_string()
    };
    let server = Postgres::start_with(&[
        ("ssl", "on"),
        ("ssl_cert_file", &for_server("server.pem", certificate.pem())),
        ("ssl_key_file", &for_server("server.key", key.serialize_pem())),
        ("hba_file", &for_server("hba.conf", "hostssl all all 127.0.0.1/32 trust".into())),
    ]);
    let url = server.new_database();
    let mut world = World::on(&url);
    world.write("ca.pem", ca.pem());
    world.write("other.pem", other.pem());
    for (options, words) in [
        ("sslmode=verify-full&sslrootcert=other.pem", "the server's certificate is refused"),
        ("sslmode=verify-full", "signed by the authority in the URL's `sslrootcert`"),
        ("sslmode=verify-full&sslrootcert=ca.pem&host=localhost&hostaddr=127.0.0.1", "must be valid for localhost"),
        ("sslmode=verify-full&sslrootcert=absent.pem", "absent.pem: No such file"),
        ("sslmode=disable", "no encryption"),
    ] {
        world.store = format!("{url}?{options}");
        world.exits(1, "serve --listen 127.0.0.1:0").says("cannot open PostgreSQL").says(words);
    }
    world.store = format!("{url}?sslmode=verify-full&sslrootcert=ca.pem");
    let _nodes = ["a", "b"].map(|name| world.node(name));
    world.queue("settlement", 1);
    world.until_runs("success", 1);
    assert_eq!(world.paid(), owed());
}

#[test]
fn every_commit_is_synchronous_though_the_default_is_off() {
    // A deferred trigger sees the setting as the commit does.
    let spy_on_all = "create table spied (name text, setting text);
        create function spy() returns trigger language plpgsql as $$ begin
            insert into spied values (tg_table_name, current_setting('synchronous_commit')); return null; end $$;
        do $$ declare name text; begin
            for name in select tablename from pg_tables where schemaname = 'public' and tablename <> 'spied' loop
                execute format('create constraint trigger spy after insert or update or delete on %I
                    initially deferred for each row execute function spy()', name);
            end loop;
            execute format('alter database %I set synchronous_commit = off', current_database());
        end $$";
    for is_pooled in [false, true] {
        let urls = [(); 2].map(|()| testbed::postgres_url());
        let mut world = World::on(&urls[0]);
        let steps = "  steps:
    tasks:
      a: { run: 'true' }
      b: { after: [a], run: 'true' }
      c: { after: [b], database: books, sql: ['create table if not exists t (n int)', 'insert into t values (1)'] }
";
        world.write(
            "recoup.yaml",
            format!("databases: {{ books: '{}' }}\n{}{steps}", urls[1], world.read("recoup.yaml")),
        );
        world.exits(0, "run steps --date 2026-02-01");
        for url in &urls {
            psql(url, spy_on_all);
            assert_eq!(psql(url, "show synchronous_commit"), "off");
        }
        let pooler = is_pooled.then(|| PgBouncer::start(&urls[0], 8));
        world.store = pooler.as_ref().map_or(world.store.clone(), PgBouncer::url);
        world.exits(0, RUN);
        let mut node = world.node("a");
        world.queue("steps", 2);
        world.until_runs("success", 4);
        node.signal(rustix::process::Signal::TERM);
        node.exits(0);
        for (url, tables) in urls.iter().zip([["recoup_task", "recoup_open_item"], ["recoup_receipt", "t"]]) {
            assert_eq!(psql(url, "select distinct name from spied where setting <> 'on'"), "");
            let spied = psql(url, "select distinct name from spied");
            assert!(tables.iter().all(|table| spied.lines().any(|name| name == *table)), "{spied}");
        }
    }
}
