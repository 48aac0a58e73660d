//! Every mistake has a line and a cause.

use crate::{check_errors, folder, indent, load, load_in, task};

#[test]
fn an_error_shows_the_place_the_line_and_a_suggestion() {
    let folder = folder(&[("recoup.yaml", "lease: 15s\nalerts:\n  pgae: [oncall]\n")]);
    let (error, path) = (load_in(&folder, &[]).err().unwrap(), folder.path().join("recoup.yaml"));
    let place = format!(" --> {}:3:3\n  |\n3 |   pgae: [oncall]\n  |   ^", path.display());
    assert_eq!(error.to_string(), format!("unknown key `pgae`; did you mean `page`?\n{place}"));
    assert_eq!((error.file(), error.line(), error.column()), (&*path, Some(3), Some(3)));
}

#[test]
fn a_long_line_is_shown_around_the_caret() {
    let error = load(&format!("{{ lease: 1s,{} wokers: 1 }}", " ".repeat(5000)), &[]).err().unwrap().to_string();
    let [caret, line] = error.lines().rev().take(2).collect::<Vec<_>>()[..] else { panic!("{error}") };
    assert_eq!(&line[caret.len() - 1..], "wokers: 1 }");
    assert!(line.len() < 250);
}

#[test]
fn a_missing_file_is_named() {
    let error = load_in(&folder(&[]), &[]).err().unwrap();
    assert!(error.to_string().starts_with(&format!("cannot read {}: ", error.file().display())));
    assert_eq!(error.line(), None);
}

#[test]
fn at_the_top_level() {
    check_errors(
        str::to_owned,
        &[
            ("# nothing #!", "the file has no settings"),
            ("- a #!", "expected a map"),
            ("lease: 1s\narchive: 30d #!", "unknown key `archive`"),
            ("retention: { logs: never } #!", "or `forever`"),
            ("lease: 1s\nlease: 2s #!", "duplicate key `lease`; the first is on line 1"),
            ("lease: 15 #!", "lease: `15` is not a duration"),
            ("lease: 1ms #!", "lease: must be 200ms or more"),
            ("lease: #!\nworkers: 1", "lease: expected text, found nothing"),
            ("workers: [1] #!", "workers: expected a whole number, 0 or more, found a list"),
            ("workers: 1.5 #!", "expected a whole number"),
            ("workers: 0 #!", "workers: must be between 1 and 1000"),
            ("workers: ${SET} #!", "variables expand only under"),
            ("lease: 1s\nstore: ${UNSET} #!", "store: the environment variable `UNSET` is not set"),
            ("store: ${SET:?why} #!", "write a variable as `${NAME}`"),
            ("store: ${SET #!", "write a variable as `${NAME}`"),
            ("databases:\n  a: sqlite:a.db\n  b: mysql://localhost #!", "b: "),
            ("defaults:\n  timeout: 0s #!", "timeout: must be longer than 0s"),
            ("include: *.yaml #!", "put a pattern in quotes"),
            ("outbox:\n  routes:\n    a.*: nowhere #!", "unknown destination `nowhere`"),
            ("destinations: { a: { file: a } }\nalerts:\n  page:\n    - a\n    - b #!", "unknown destination `b`"),
            ("pipelines:\n  p: #!\n    params: {}", "p: `tasks` is missing"),
            ("pipelines:\n  p:\n    task: {} #!", "unknown key `task`; did you mean `tasks`?"),
            ("pipelines:\n  p:\n    tasks: #!", "at least one task"),
            ("pipelines:\n  p:\n    timezone: Asia/Soul #!", "did you mean `Asia/Seoul`?"),
            ("pipelines:\n  a b: #!\n    tasks: { t: { noop: true } }", "a name is up to 100"),
        ],
    );
}

#[test]
fn in_a_policy() {
    check_errors(
        |lines| format!("policies:\n{}", indent(lines, 2)),
        &[
            ("a: { max: 3, max_delay: 1h } #!", "a: `delay` is missing"),
            ("a: { delay: 5m, max_delay: 1h } #!", "needs one of `max`, `steps`"),
            ("a:\n  max: 3\n  steps: 2x1s #!", "`max` and `steps` cannot go together"),
            ("a:\n  steps: 2x1s\n  factor: 2 #!", "unknown key `factor`"),
            ("a:\n  steps:\n    - 2x1s\n    - twox1s #!", "steps: `twox1s` is not a step"),
            ("a:\n  max: 1\n  delay: 1s\n  factor: 0.5 #!", "factor: must be 1 or more"),
            ("a:\n  steps: 1s\n  jitter: 2 #!", "jitter: must be between 0 and 1"),
            ("a: { steps: 1s, only: [] } #!", "only: the list is empty"),
            ("a: { steps: 1s, only: timeuot } #!", "did you mean `timeout`?"),
            ("a: { max: 4294967296, delay: 1s } #!", "max: the number is too large"),
        ],
    );
}

#[test]
fn in_a_destination() {
    check_errors(
        |lines| format!("policies: {{ bank: {{ steps: 1s, only: 1 }} }}\ndestinations:\n{}", indent(lines, 2)),
        &[
            ("d: #!\n  timeout: 1s\n  pigeon: {}", "`pigeon` is none of them"),
            ("d:\n  file: a\n  http: {} #!", "`file` and `http` cannot go together"),
            ("d:\n  htpp: {} #!", "did you mean `http`?"),
            ("d:\n  file: a-{{ date }} #!", "not a template here"),
            ("d:\n  file: a\n  retry: bnak #!", "unknown policy `bnak`; did you mean `bank`?"),
            ("d:\n  file: a\n  retry: 3 #!", "write a policy like"),
            ("d:\n  file: a\n  retry: bank #!", "`only` and `except` are for tasks"),
            ("d:\n  file: a\n  rate: 5 #!", "is not a rate"),
            ("d:\n  file: a\n  concurrency: 0 #!", "concurrency: must be between"),
            ("d:\n  file: a\n  breaker: off #!", "expected `true` or `false`"),
            ("d:\n  file: a\n  closed: { from: 23:30, to: 00:30 } #!", "`timezone` is missing"),
            (
                "d:\n  file: a\n  closed:\n    - from: 23:30\n      to: 25:00 #!\n      timezone: UTC",
                "not a time of day",
            ),
            ("d: { file: ${SET} } #!", "put a variable in quotes"),
            ("d:\n  http:\n    url: http://127.0.0.1/{{ key #!", "url: "),
            ("d:\n  http:\n    url: http://127.0.0.1/{{ '${SET}' }} #!", "cannot be inside a template's braces"),
            (
                "d:\n  http:\n    url: http://127.0.0.1\n    outcomes:\n      delivered: response.text == '${SET}' #!",
                "`${SET}` is text, so it cannot be part of an expression",
            ),
        ],
    );
}

#[test]
fn in_a_task() {
    check_errors(
        task,
        &[
            ("run: a\nsql: select 1 #!", "`run` and `sql` cannot go together"),
            ("run: ' ' #!", "run: the command is empty"),
            ("noop: false #!", "noop: can only be `true`"),
            ("noop: true\nallow_failure: yes #!", "expected `true` or `false`"),
            ("noop: true\nenv: { A: b } #!", "unknown key `env`"),
            ("noop: true\ntrigger_rule: all_succes #!", "did you mean `all_success`?"),
            ("noop: true\nafter: other #!", "after: unknown task `other`"),
            ("run: echo a: b #!", "not valid YAML"),
            ("run: echo {{ date }} #!", "a command is never templated"),
            ("run: ! grep a b #!", "leading `!` as a tag"),
            ("run: a\nenv:\n  A: {{ date }} #!", "put the whole value in quotes"),
            ("run: a\nenv:\n  A: {{ date }}/{{ run.id }} #!", "put the whole value in quotes"),
            ("run: a\nenv: { A: on-{{ date }} } #!", "put the whole value in quotes"),
            ("run: a\nenv:\n  A: {% if true %}a{% endif %} #!", "put the whole value in quotes"),
            ("run: a\nenv:\n  A: a\n  B: '{{ daet }}' #!", "B: unknown name `daet`; did you mean `date`?"),
            ("sql:\n  - select 1\n  - select 'a #!", "sql: "),
            ("sql:\n  - select :date\n  - select :daet #!", "unknown parameter `daet`"),
            ("sql: [create table t (a text, b text)] #!", "text with a comma needs quotes"),
            ("sql: select 1\ndatabase: other #!", "unknown database `other`"),
        ],
    );
}

#[test]
fn in_an_undo_a_callback_or_a_request() {
    check_errors(
        |lines| task(lines) + "destinations: { log: { file: log }, api: { http: { url: 'http://127.0.0.1:1/a' } } }",
        &[
            ("noop: true\npreset: critcal #!", "did you mean `critical`?"),
            ("noop: true\nundo: { noop: true } #!", "needs one of `run`, `sql`, `http`, `notify`"),
            ("noop: true\nrole: teardown\nundo: { run: a } #!", "a teardown cannot have one"),
            ("noop: true\nrole: teardown\ndepends_on_past: true #!", "a teardown always runs"),
            ("noop: true\non_failure:\n  - run: a\n  - notify: lgo #!", "did you mean `log`?"),
            ("noop: true\non_retry:\n  notify: log\n  message: '{{ eror }}' #!", "did you mean `error`?"),
            ("run: a\nenv: { A: '{{ error }}' } #!", "unknown name `error`"),
            ("run: a\nenv: { A: '{{ tasks.t.outputs.a }}' } #!", "may not have run yet"),
            ("http:\n  url: /a #!", "must start with `https://`"),
            ("http:\n  url: /a\n  to: log #!", "not an `http` destination"),
            ("http:\n  to: api\n  url: http://127.0.0.1:2/a #!", "credentials stay with its host"),
            ("http:\n  to: api\n  url: '/{{ params.day }}' #!", "unknown param `day`"),
            ("http:\n  to: api\n  url: /a\n  success: respons.status == 200 #!", "did you mean `response`?"),
        ],
    );
}

#[test]
fn in_a_schedule_or_a_limit() {
    check_errors(
        |lines| format!("pipelines:\n  p:\n{}    tasks: {{ t: {{ noop: true }} }}", indent(lines, 4)),
        &[
            ("schedule: 0 0 30 2 * #!", "never fires"),
            ("schedule:\n  cron: 60 * * * * #!", "is not a cron expression"),
            ("schedule:\n  cron: '@daily'\n  start: soon #!", "is not a date"),
            ("timezone: UTC\nschedule:\n  cron: '@daily'\n  timezone: UTC #!", "has a `timezone` already"),
            ("schedule: '@daily'\nparams:\n  file: #!", "needs a default for each param"),
            ("max_active_runs: 0 #!", "must be 1 or more"),
            ("deadline: { after: 1h, from: queue } #!", "did you mean `queued`?"),
            ("deadline: { after: 1h, from: average_runtime, runs: 0 } #!", "between 1 and 1000"),
            ("deadline: { at: 6 } #!", "expected a time of day"),
            ("alerts: { page: [nobody] } #!", "unknown destination `nobody`"),
        ],
    );
}

#[test]
fn in_a_batch() {
    let frame = |lines: &str| {
        let read = if lines.starts_with("read") { "" } else { "read: { file: a.csv, columns: { amount: integer } }\n" };
        let write = if lines.contains("write:") { "" } else { "\nwrite: { table: a }" };
        task(&format!("batch:\n{}", indent(&format!("{read}{lines}{write}"), 2))) + "destinations: { d: { file: d } }"
    };
    check_errors(
        frame,
        &[
            ("read: { sql: select a, b from t, key: a } #!", "text with a comma needs quotes"),
            ("read: #!\n  sql: select 1", "read: `key` is missing"),
            ("read:\n  sql: select 1 as a\n  key: a\n  encoding: cp949 #!", "unknown key `encoding`"),
            ("read:\n  file: a\n  columns:\n    a: dat #!", "did you mean `date`?"),
            ("read:\n  file: a\n  columns:\n    a: minor_units #!", "needs a `scale`"),
            ("read:\n  file: a\n  columns:\n    a:\n      scale: 2 #!", "only `minor_units` has a scale"),
            ("read:\n  file: a\n  columns:\n    a: { width: 1 }\n    b: #!", "needs a width"),
            ("read:\n  file: a\n  columns: { a }\n  encoding: klingon #!", "unknown encoding `klingon`"),
            ("read:\n  file: a\n  columns: { a }\n  delimiter: tab #!", "expected one character"),
            ("where: row.amount > #!", "where: "),
            ("require: row.amuont > 0 #!", "did you mean `amount`?"),
            ("require:\n  - row.amount > 0\n  - row.amuont > 0 #!", "did you mean `amount`?"),
            ("set:\n  a:\n    b: ok\n    c: '{{ 1 + }}' #!", "c: "),
            ("set:\n  a: 2026-02-30 #!", "there is no such date"),
            ("set:\n  a: 1234567890123456789012345678901234 #!", "at most 28 digits"),
            ("emit:\n  - topic: a\n    key: '{{ row.id }}' #!", "unknown column `id`"),
            ("emit:\n  - topic: a\n  - topic: b\n    key: '{{ row.id }}' #!", "unknown column `id`"),
            ("skip: { duplicates: 1 } #!", "did you mean `duplicate`?"),
            ("skip: { invalid: all } #!", "expected a whole number or `unlimited`"),
            ("chunk: 0 #!", "chunk: must be between"),
            ("expect:\n  totals:\n    amount: 1 #!", "unknown total `amount`"),
            ("write:\n  table: a\n  upsert: id #!", "unknown column `id`"),
            ("write:\n  file: a\n  compare: amount #!", "unknown key `compare`"),
            ("send:\n  to: d\n  key: fixed #!", "the key must use `row`"),
            ("send:\n  to: d\n  key: '{{ row.amount }}'\n  on_delivered: #!\n    bind: { a: 1 }", "`sql` is missing"),
        ],
    );
}

#[test]
fn in_alerts_and_their_destinations() {
    let mail = "host: a.example, from: a@example.com, to: b@example.com";
    let sends = "batch:\n  read: { sql: select 1 as a, key: a }\n  send: { key: k, body: 1, to: chat } #!";
    check_errors(
        |lines| {
            format!("destinations:\n  chat: {{ slack: 'https://a.example/a' }}\n  pager: {{ pagerduty: k1 }}\n{lines}")
        },
        &[
            (&task(sends), "`chat` is Slack, which takes alerts alone and no items"),
            (&task("noop: true\non_failure: { notify: pager } #!"), "an incident that nothing resolves"),
            ("outbox: { routes: { a: pager } } #!", "takes alerts alone and no events"),
            ("alerts: { log: [chat, pager] } #!", "`pager` is PagerDuty"),
            ("alerts: { remind_every: 0s, stalled_after: never } #!", "remind_every: must be 1s or more"),
            ("  a: { slack: 'http://a.example/a' } #!", "must start with `https://`"),
            ("  a: { slack: { url: 'https://a.example/a', mention: '@kim' } } #!", "notifies nobody by the name"),
            ("  a: { pagerduty: { routing_key: 'a b' } } #!", "an Events API v2 integration"),
            (&format!("  a: {{ email: {{ {mail}, username: a }} }} #!"), "go together"),
            (&format!("  a: {{ email: {{ {mail}, username: a, password: b1b2, tls: none }} }} #!"), "in the clear"),
            (
                "  a: { email: { host: 'a.example:25', from: a@example.com, to: b@example.com } } #!",
                "no scheme or port",
            ),
            ("  a: { email: { host: a.example, from: a@example.com, to: ops } } #!", "is no address"),
        ],
    );
}
