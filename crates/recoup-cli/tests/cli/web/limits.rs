//! Every limit of docs/limits.md, with input far past it, in a process with caps on its memory and CPU time.
//!
//! The caps are a guard and no timing: an input that was read to its end would pass one of them.

use std::{fs::File, io::Write, process::Command};

use recoup_bank::{Behaviour, Fault};

use super::client::{ALICE, BOB, Web, bearer};
use crate::support::*;

const CAPS: [&str; 2] = ["--data=536870912", "--cpu=60"];
const GIB: u64 = 1 << 30;

/// A limit's name in the manual, words of its refusal, and what gives all that the binary said to input far past it.
type Case = (&'static str, &'static str, fn(&World) -> String);

#[rustfmt::skip]
const CONFIGURATION: &[Case] = &[
    ("A configuration file", "limit of 4 MiB", |it| { it.huge("recoup.yaml", "# "); it.capped(2, "check") }),
    ("Nesting in YAML", "limit of 64", |it| it.check(&format!("a:\n {}x", "- ".repeat(500_000)))),
    ("All configuration, with aliases written out", "1,000,000 values", |it| {
        it.check(&format!("a0: &a0 [x, x]\n{}", many(40, |n| format!("a{m}: &a{m} [*a{n}, *a{n}]\n", m = n + 1))))
    }),
    ("Included files", "limit of 1000 files", |it| {
        (0..1500).for_each(|n| it.write(&format!("{n}.yaml"), format!("include: {}.yaml", n + 1)));
        it.check("include: 0.yaml")
    }),
    ("Variables in one value", "limit of 100 variables", |it| it.check(&format!("store: x{}", "${STORE}".repeat(100_000)))),
    ("A name", "up to 100 letters", |it| it.check(&format!("databases:\n  ? {}\n  : sqlite:a.db", long()))),
    ("A duration", "ten years", |it| it.check("lease: 1000000d")),
    ("A number", "28 digits", |it| it.pipeline(&format!("params: {{ n: {} }}", "9".repeat(1_000_000)))),
    ("A cron expression", "at most 1000 characters", |it| it.pipeline(&format!("schedule: {{ cron: '{}0 * * * *' }}", "0,".repeat(500_000)))),
    ("`workers`", "between 1 and 1000", |it| it.check("workers: 4000000000")),
    ("`concurrency`", "between 1 and 10000", |it| it.check("destinations: { a: { file: a, concurrency: 4000000000 } }")),
    ("The period of a `rate`", "is not a rate", |it| it.check("destinations: { a: { file: a, rate: 4000000000/1ns } }")),
    ("`chunk`", "between 1 and 100000", |it| it.with_task("batch: { read: { file: a.csv, columns: { a: text } }, write: { table: t }, chunk: 4000000000 }")),
    ("`scale`", "18", |it| it.with_task("batch: { read: { file: a.csv, columns: { a: { type: minor_units, scale: 4000000000 } } }, write: { table: t } }")),
    ("Runs that a deadline averages", "between 1 and 1000", |it| it.pipeline("deadline: { after: 1h, from: average_runtime, runs: 4000000000 }")),
    ("Setups and teardowns", "setups and teardowns", |it| {
        it.check(&format!("pipelines: {{ p: {{ tasks: {{ {} }} }} }}", many(20_000, |n| format!("t{n}: {{ noop: true, role: setup }},"))))
    }),
    ("Sensitive fields", "limit of 1000 fields", |it| it.check(&format!("sensitive: [{}]", many(50_000, |n| format!("f{n},"))))),
    ("Slack mentions", "up to 20", |it| it.check(&format!("destinations: {{ a: {{ slack: {{ url: 'http://127.0.0.1:1/', mention: [{}] }} }} }}", "here,".repeat(50_000)))),
    ("Mail recipients", "1 to 100 addresses", |it| {
        it.check(&format!("destinations: {{ a: {{ email: {{ host: 127.0.0.1, from: a@example.com, to: [{}] }} }} }}", "b@example.com,".repeat(50_000)))
    }),
    ("A file of certificates or keys", "limit of 4 MiB", |it| {
        it.huge("ca.pem", "-----BEGIN CERTIFICATE-----\n");
        it.check("destinations: { a: { http: { url: 'https://127.0.0.1:1/', tls: { ca: ca.pem } } } }")
    }),
    ("A template", "limit of 60000 bytes", |it| it.template(&"{{ 1 }}".repeat(200_000))),
    ("Branches in a template", "limit of 64", |it| it.template(&"{% if true %}".repeat(4000))),
    ("Names and operators in an expression", "limit of 500", |it| it.template(&format!("{{{{ {}1 }}}}", "-".repeat(50_000)))),
    ("Brackets in an expression", "limit of 24", |it| it.template(&format!("{{{{ {}1 }}}}", "(".repeat(50_000)))),
    ("Operations in a chain", "limit of 100", |it| it.template(&format!("{{{{ {}true }}}}", "not ".repeat(490)))),
];

#[rustfmt::skip]
const FILES: &[Case] = &[
    ("A cell", "limit of 1 MiB", |it| { it.huge("in.csv", &format!("a,b\n1,\"{}", "x\n".repeat(1 << 20))); it.load("in.csv", "") }),
    ("A row", "limit of 4 MiB", |it| { it.huge("in.csv", &format!("a,b\n1,{}", long())); it.load("in.csv", "") }),
    ("Cells in a row", "limit of 20000 cells", |it| { it.write("in.csv", format!("a,b\n{}\n", "1,".repeat(1_000_000))); it.load("in.csv", "") }),
    ("Rows above the header", "no header was found in the first 1000 rows", |it| { it.huge("in.csv", &"x,y\n".repeat(2_000_000)); it.load("in.csv", "") }),
    ("What gzip unpacks to", "unpacks to more than the limit", |it| {
        let packed = |text: String| {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).unwrap()
        };
        it.write("in.csv.gz", [packed("a,b,c\n".into()), packed(format!("1,2,{}\n", long())).repeat(10_000)].concat());
        it.load("in.csv.gz", "")
    }),
    ("A workbook", "limit of 100 MiB", |it| { it.huge("in.xlsx", "PK"); it.load("in.xlsx", "") }),
    ("What a workbook unpacks to", "limit of 512 MiB", |it| {
        let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        archive.start_file("xl/workbook.xml", zip::write::SimpleFileOptions::default()).unwrap();
        let mut bytes = archive.finish().unwrap().into_inner();
        // The central directory gives a part's size 24 bytes into its entry.
        let entry = bytes.windows(4).position(|mark| mark == b"PK\x01\x02").unwrap();
        bytes[entry + 24..][..4].copy_from_slice(&4_000_000_000_u32.to_le_bytes());
        it.write("in.xlsx", bytes);
        it.load("in.xlsx", "")
    }),
    ("An amount", "too many digits", |it| { it.write("in.csv", format!("a,b\n1,{}\n", "9".repeat(1_000_000))); it.load("in.csv", "") }),
    ("Nesting in JSON", "nested more than 64", |it| {
        let body = "[".repeat(100_000) + &"]".repeat(100_000);
        it.insert(&format!("recoup_submit (destination, item_key, body) values ('bank', 'k', '{body}')"));
        it.capped(0, "relay --drain") + &it.read("pages.jsonl")
    }),
];

#[rustfmt::skip]
const WORK: &[Case] = &[
    ("Text that a template builds", "limit of 1 MiB", |it| it.row("set: { c: '{{ 1 | zfill(1000000000000) }}' }")),
    ("Lists and maps that a template builds", "limit of 16 MiB", |it| it.row(&format!("set: {{ c: [{}] }}", "'{{ 1 | zfill(1000000) }}',".repeat(20_000)))),
    ("An item's key", "1 to 500 characters", |it| it.row("send: { to: bank, key: '{{ row.a | zfill(1000000) }}' }")),
    ("An item's body", "limit of 1 MiB", |it| {
        it.row(&format!("send: {{ to: bank, key: '{{{{ row.a }}}}', body: [{}] }}", "'{{ 1 | zfill(1000000) }}',".repeat(15)))
    }),
    ("An event's topic or key", "1 to 500 characters", |it| it.row("emit: { topic: payout.sent, key: '{{ row.a | zfill(1000000) }}' }")),
    ("A command's outputs", "limit of 1 MiB", |it| {
        it.define("p: { tasks: { t: { run: 'dd if=/dev/null of=$RECOUP_OUTPUT bs=1048576 seek=8192' } } }");
        it.capped(1, "run p")
    }),
    ("A command's log", "bytes are left out", |it| {
        it.define("p: { tasks: { t: { run: 'yes | head -c 100000000' } } }");
        it.capped(0, "run p") + &it.capped(0, "logs p")
    }),
    ("Runs in a backfill", "at most 10000 runs", |it| {
        it.define("p: { schedule: { cron: '* * * * * *' }, tasks: { t: { noop: true } } }");
        it.capped(2, "backfill p --from 1970-01-01 --to 2026-01-01")
    }),
    ("A provider's reply", "limit of 1 MiB", |it| {
        it.remove_lookup();
        it.bank.set_behaviour(Behaviour::default().always("Acme", Fault::Huge));
        it.configure("timeout: 2s", "timeout: 60s");
        it.capped(3, RUN) + &it.capped(0, "items --json")
    }),
    ("An event", "the limit is 16,777,216", |it| it.event("payload", "zeroblob(200000000)")),
    ("An event's headers", "limit of 16384 bytes", |it| it.event("payload, headers", "'1', hex(zeroblob(4000000))")),
    ("A submission", "body_is_at_most_1_mib", |it| it.insert("recoup_submit (destination, item_key, body) values ('bank', 'k', hex(zeroblob(8000000)))")),
];

#[rustfmt::skip]
const REQUESTS: &[Case] = &[
    ("A request's head", "431", |it| it.with_server(|web| {
        let (mut stream, mut status) = (web.connect(), [0; 12]);
        // The server hangs up long before the end.
        let sent = stream.write_all(b"GET / HTTP/1.1\r\nX: ").and_then(|()| (0..10_000).try_for_each(|_| stream.write_all(long().as_bytes())));
        assert!(sent.is_err());
        std::io::Read::read_exact(&mut stream, &mut status).unwrap();
        String::from_utf8_lossy(&status).into_owned()
    })),
    ("A request's body", "limit of 1024 KiB", |it| it.with_server(|web| web.send("POST /api/v1/runs", &[&bearer(ALICE), "Content-Length: 100000000000"], "").body)),
    ("A request's body without a token", "limit of 16 KiB", |it| {
        it.with_server(|web| web.send("POST /sign-in", &["Sec-Fetch-Site: same-origin", "Content-Length: 100000000000"], "").body)
    }),
    ("Entries in a page of the API", "1000", |it| it.with_server(|web| web.get("/items?limit=4000000000").has(400).body.clone())),
    ("Ids in one command", "1000", |it| {
        let order = format!(r#"{{"command": "retry", "why": "a test", "ids": [{}1]}}"#, "1,".repeat(400_000));
        it.with_server(|web| web.post("/items/commands", &order).has(400).body.clone())
    }),
];

fn long() -> String {
    "x".repeat(1_000_000)
}

fn many(count: usize, each: impl Fn(usize) -> String) -> String {
    (0..count).map(each).collect()
}

impl World {
    fn under_caps(&self, arguments: &str) -> Running {
        let (plain, mut capped) = (self.command(arguments), Command::new("prlimit"));
        capped.args(CAPS).arg(plain.get_program()).args(plain.get_args()).current_dir(self.path(""));
        capped.env_clear().envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        // Each thread's stack counts against the cap.
        Running::start(capped.envs([("TOKIO_WORKER_THREADS", "2"), ("ALICE_TOKEN", ALICE), ("BOB_TOKEN", BOB)]))
    }

    /// What it says, and first how it ended if that is not with `code`.
    fn capped(&self, code: i32, arguments: &str) -> String {
        let ended = self.under_caps(arguments).wait();
        let said = ended.stdout + &ended.stderr;
        if ended.code == Some(code) { said } else { format!("UNEXPECTED {:?}: {said}", ended.code) }
    }

    /// A sparse file of 8 GiB.
    fn huge(&self, name: &str, start: &str) {
        self.write(name, start);
        File::options().write(true).open(self.path(name)).unwrap().set_len(8 * GIB).unwrap();
    }

    fn check(&self, yaml: &str) -> String {
        self.write("recoup.yaml", yaml);
        self.capped(2, "check")
    }

    fn pipeline(&self, keys: &str) -> String {
        self.check(&format!("pipelines: {{ p: {{ {keys}, tasks: {{ t: {{ noop: true }} }} }} }}"))
    }

    fn with_task(&self, keys: &str) -> String {
        self.check(&format!("pipelines: {{ p: {{ tasks: {{ t: {{ {keys} }} }} }} }}"))
    }

    fn template(&self, source: &str) -> String {
        self.with_task(&format!("run: 'true', env: {{ A: '{source}' }}"))
    }

    fn load(&self, file: &str, keys: &str) -> String {
        let batch =
            format!("read: {{ file: {file}, columns: {{ a: text, b: integer }} }}, write: {{ file: out.csv }}, {keys}");
        self.configure("pipelines:", &format!("pipelines:\n  p: {{ tasks: {{ t: {{ batch: {{ {batch} }} }} }} }}"));
        self.capped(1, "run p")
    }

    fn row(&self, keys: &str) -> String {
        self.write("in.csv", "a,b\n1,2\n");
        self.load("in.csv", keys)
    }

    /// Inserts a row by a task, as another program would.
    fn insert(&self, row: &str) -> String {
        self.configure(
            "pipelines:",
            &format!("pipelines:\n  p: {{ tasks: {{ t: {{ sql: \"insert into {row}\" }} }} }}"),
        );
        let ended = self.under_caps("run p").wait();
        ended.stdout + &ended.stderr
    }

    fn event(&self, columns: &str, values: &str) -> String {
        self.exits(0, "migrate");
        self.execute(&format!("insert into recoup_outbox (topic, {columns}) values ('payout.sent', {values})"));
        self.capped(3, "relay --drain") + &self.read("pages.jsonl")
    }

    fn with_server(&self, ask: impl Fn(&Web) -> String) -> String {
        self.add_operators();
        let mut process = self.under_caps("serve");
        process.until_it_says("Serving");
        let web = Web { address: word_after(&process.text(1), "Listening on http://"), process };
        let answer = ask(&web);
        web.send("GET /healthz", &[], "").has(200);
        answer
    }
}

fn refuses(cases: &[Case]) {
    let mut faults = Vec::new();
    for (name, words, past) in cases {
        let said = past(&World::sqlite());
        if said.contains("UNEXPECTED") || !said.split_whitespace().collect::<Vec<_>>().join(" ").contains(words) {
            faults.push(format!("{name}: no {words:?} in: {said:.600}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

#[test]
fn of_the_configuration() {
    refuses(CONFIGURATION);
}

#[test]
fn of_files() {
    refuses(FILES);
}

#[test]
fn of_work() {
    refuses(WORK);
}

#[test]
fn of_requests() {
    refuses(REQUESTS);
}

#[test]
fn the_manual_lists_the_same() {
    let manual = include_str!("../../../../../docs/limits.md").split_once("\n## ").unwrap().0;
    let listed: Vec<_> =
        manual.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next()).skip(1).collect();
    let tried: Vec<_> = [CONFIGURATION, FILES, WORK, REQUESTS].concat().iter().map(|case| case.0).collect();
    assert_eq!(listed, tried);
}
