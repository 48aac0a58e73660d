//! Variables, and what errors must not show.

use recoup::{Action, Map, Scope, Target, Template};

use crate::{folder, load, task};

#[test]
fn variables_expand_as_in_a_shell() {
    let env = [("A", "a"), ("EMPTY", ""), ("TRICKY", "${A}: [b] # c")];
    for (written, expected) in [
        ("${A}-${A}", "a-a"),
        ("${A:-b}", "a"),
        ("${UNSET:-b:c}", "b:c"),
        ("${EMPTY:-b}", "b"),
        ("x${EMPTY}${UNSET:-}", "x"),
        ("$${A}$A", "${A}$A"),
        ("${TRICKY}", "${A}: [b] # c"),
    ] {
        let project = load(&format!("store: sqlite:{written}"), &env).unwrap();
        assert_eq!(project.store.expose(), format!("sqlite:{expected}"));
    }
    let project = load("destinations:\n  d:\n    file: a\n    concurrency: ${N}", &[("N", "3")]).unwrap();
    assert_eq!(project.destinations["d"].limits.concurrency, 3);
}

#[test]
fn a_command_keeps_its_own_variables() {
    let project = load(&task("run: echo ${A} $${A}"), &[("A", "a")]).unwrap();
    assert!(matches!(&project.pipelines["p"].tasks["t"].action, Action::Run(it) if it.script == "echo ${A} $${A}"));
}

#[test]
fn a_value_cannot_add_template_syntax() {
    let yaml = "destinations:\n  d:\n    http:\n      url: http://127.0.0.1/${A}${A}{{ key }}";
    let vars = Map::from([("key".into(), "k".into())]);
    for value in ["{{ key }}", "{", "{ key }}{", "{% endraw %}{{ key }}", "{# a", "%}"] {
        let Target::Http(http) = load(yaml, &[("A", value)]).unwrap().destinations["d"].target.clone() else {
            panic!()
        };
        let url = Template::parse(http.url.expose()).unwrap().render_text(Scope::new(&vars)).unwrap();
        assert_eq!(url, format!("http://127.0.0.1/{value}{value}k"));
    }
}

#[test]
fn no_error_shows_a_secret() {
    let destination = |lines| format!("destinations:\n  d:\n    {lines}");
    let files = [
        "store: ${S}".to_owned(),
        "store: postgres://u:${S}@127.0.0.1:port/db".to_owned(),
        "store: postgres://u@127.0.0.1/db?sslmode=${S}".to_owned(),
        "store: postgres://u:Hunter2@127.0.0.1:port/db".to_owned(),
        "stor: postgres://u:a@b/Hunter2@127.0.0.1:port/db".to_owned(),
        "store: postgres://127.0.0.1:port/db?password=Hunter2".to_owned(),
        "store: ${UNSET:-postgres://u:Hunter2@127.0.0.1:port/db}".to_owned(),
        "store: host=127.0.0.1 password=Hunter2".to_owned(),
        "stor: postgres://u:Hunter2@127.0.0.1/db".to_owned(),
        "lease: postgres://u:Hunter2@127.0.0.1/db".to_owned(),
        "{ api_key: Hunter2, workers: many }".to_owned(),
        "\"client_secret\": 'Hunter2".to_owned(),
        "PGPASSWORD: Hunter2: a".to_owned(),
        "headers:\n  X-Custom: Hunter2: a".to_owned(),
        "password:\n  \"Hunter2\\q\"".to_owned(),
        destination("timeout: ${S}"),
        destination("timeout: 1${S}s"),
        destination("retry: ${S}"),
        destination("retry:\n      steps: 2x${S}"),
        destination("file: a\n    closed: { from: '01:00', to: '02:00', timezone: UTC, days: '${S}' }"),
        destination("http:\n      url: ${S}/{{ 1 + }}"),
        destination("http:\n      url: http://u:Hunter2@127.0.0.1/{{ 1 + }}"),
        destination("http: { url: 'http://127.0.0.1?key=Hunter2', nonsense: 1 }"),
    ];
    for yaml in files {
        let error = load(&yaml, &[("S", "Hunter2")]).err().unwrap_or_else(|| panic!("{yaml} loaded"));
        assert!(!format!("{error} {error:?}").to_lowercase().contains("hunter"), "{error}");
    }
    let error = load(&destination("retry:\n      steps: 1s\n      jitter: ${S}"), &[("S", "7")]).err().unwrap();
    assert_eq!(error.message(), "jitter: must be between 0 and 1");
}

#[test]
fn a_line_without_a_secret_is_shown_whole() {
    for line in ["token: ${TOKEN}", "key: '{{ row.id }}'", "authorize: 1", "url: postgres://u:${P}@127.0.0.1/db"] {
        assert!(load(line, &[]).err().unwrap().to_string().contains(&format!("1 | {line}\n")), "{line}");
    }
}

#[test]
fn the_store_loads_without_the_secrets_of_destinations() {
    let yaml = "store: sqlite:a.db\nlease: 1m\ninclude: gone.yaml\ndestinations:\n  d:\n    file: ${RECOUP_TEST_UNSET}";
    let folder = folder(&[("recoup.yaml", yaml), ("slip.yaml", "stor: sqlite:a.db")]);
    let project = recoup_config::load_store_only(&folder.path().join("recoup.yaml")).unwrap();
    assert_eq!((project.store.expose(), project.lease.as_secs(), &*project.base), ("sqlite:a.db", 60, folder.path()));
    let error = recoup_config::load_store_only(&folder.path().join("slip.yaml")).err().unwrap();
    assert_eq!(error.message(), "unknown key `stor`; did you mean `store`?");
}

#[test]
fn an_error_shows_no_webhook_or_routing_key() {
    for lines in [
        "slack: http://a.example/T0/hunter2",
        "slack:\n      url: http://a.example/T0/hunter2",
        "slack: { url: 'https://a.example/T0/hunter2', mention: kim }",
        "pagerduty: hunter2 x",
        "pagerduty: { routing_key: hunter2, severity: dire }",
    ] {
        let error = load(&format!("destinations:\n  a:\n    {lines}"), &[]).map(drop).unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}
