//! The schema takes what the readers take, and refuses what they refuse for its shape.

use std::{fs, sync::LazyLock};

use serde_json::Value as Json;

use crate::{indent, load, manual, task};

static SCHEMA: LazyLock<Json> = LazyLock::new(|| recoup_config::schema().unwrap());

fn files(pattern: &str) -> Vec<(std::path::PathBuf, String)> {
    let paths = glob::glob(&format!("{}/{pattern}", glob::Pattern::escape(env!("CARGO_MANIFEST_DIR")))).unwrap();
    let files: Vec<_> = paths.flatten().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect();
    assert!(!files.is_empty(), "nothing matches {pattern}");
    files
}

/// A param may be any YAML, so it is read as one.
fn is_valid(yaml: &str) -> bool {
    let holder = format!("pipelines:\n p:\n  tasks: {{ t: {{ noop: true }} }}\n  params:\n   it:\n{}", indent(yaml, 4));
    let json = load(&holder, &[]).unwrap().pipelines["p"].params["it"].to_json();
    fits(&serde_json::from_str(&json).unwrap(), &SCHEMA)
}

/// Draft 7, for the keywords that the schema uses.
fn fits(value: &Json, schema: &Json) -> bool {
    let each = |list: &Json| list.as_array().cloned().unwrap_or_else(|| vec![list.clone()]).into_iter();
    let entries = || value.as_object().into_iter().flatten();
    let holds = |(keyword, rule): (&String, &Json)| match keyword.as_str() {
        "$schema" | "title" | "definitions" | "examples" => true,
        "$ref" => fits(value, SCHEMA.pointer(&rule.as_str().unwrap()[1..]).unwrap()),
        "type" => each(rule).any(|name| is_of_type(value, name.as_str().unwrap())),
        "enum" => each(rule).any(|choice| choice == *value),
        "minimum" => value.as_f64().is_none_or(|number| Some(number) >= rule.as_f64()),
        "pattern" => value.as_str().is_none_or(|text| text.contains(&rule.as_str().unwrap().replace('\\', ""))),
        "anyOf" => each(rule).any(|schema| fits(value, &schema)),
        "oneOf" => each(rule).filter(|schema| fits(value, schema)).count() == 1,
        "items" => value.as_array().into_iter().flatten().all(|item| fits(item, rule)),
        "required" => !value.is_object() || each(rule).all(|key| value.get(key.as_str().unwrap()).is_some()),
        "properties" => entries().all(|(key, value)| rule.get(key).is_none_or(|schema| fits(value, schema))),
        "additionalProperties" => {
            entries().all(|(key, value)| !schema["properties"][key].is_null() || fits(value, rule))
        }
        _ => panic!("this test does not know `{keyword}`"),
    };
    schema.as_bool().unwrap_or_else(|| schema.as_object().unwrap().iter().all(holds))
}

fn is_of_type(value: &Json, name: &str) -> bool {
    match value {
        Json::Null => name == "null",
        Json::Bool(_) => name == "boolean",
        Json::Number(number) => name == "number" || name == "integer" && !number.is_f64(),
        Json::String(_) => name == "string",
        Json::Array(_) => name == "array",
        Json::Object(_) => name == "object",
    }
}

#[test]
fn the_examples_the_starters_and_the_manual_are_valid() {
    let all = [files("../../examples/*/*.yaml"), files("../recoup-cli/templates/*/*.yaml"), manual::examples()];
    for (path, yaml) in all.concat() {
        assert!(is_valid(&yaml), "{}:\n{yaml}", path.display());
    }
}

#[test]
fn it_has_every_key_that_a_reader_names() {
    let schema = SCHEMA.to_string();
    for (path, source) in files("src/*.rs") {
        let calls = [".get(\"", ".set(\"", ".need(\""].into_iter().flat_map(|call| source.split(call).skip(1));
        for key in calls.filter_map(|rest| rest.split('"').next()) {
            assert!(schema.contains(&format!("\"{key}\":{{")), "`{key}` of {}", path.display());
        }
    }
}

#[test]
fn it_agrees_with_the_readers() {
    let pipeline = |line: &str| format!("pipelines: {{ p: {{ tasks: {{ t: {{ run: x }} }}, {line} }} }}");
    let cases = [
        ("workers: 4".to_owned(), "worker: 4".to_owned()),
        ("workers: 4".to_owned(), "workers: many".to_owned()),
        ("destinations: { a: { file: a, concurrency: '${N}' } }".to_owned(), "destinations: { a: {} }".to_owned()),
        (task("run: x\ntrigger_rule: all_done"), task("run: x\ntrigger_rule: all_gone")),
        (task("run: x\nundo: { run: y }"), task("run: x\nundo: { noop: true }")),
        (task("run: x\non_failure: [{ run: y }]"), task("run: x\non_failure: [{ run: y, timeot: 1s }]")),
        (task("run: x\nretry: { max: 0 }"), task("run: x\nretry: { max: 1, delay: 1s, steps: 1x1s }")),
        (task("http: { url: 'http://127.0.0.1', method: put }"), task("http: { method: put }")),
        (task("run: x\nallow_failure: true"), task("run: x\nallow_failure: [true]")),
        (pipeline("deadline: { after: 1h, from: average_runtime, runs: 5 }"), pipeline("deadline: { runs: 5 }")),
    ];
    for (right, wrong) in cases {
        assert_eq!((is_valid(&right), load(&right, &[("N", "1")]).is_ok()), (true, true), "{right}");
        assert_eq!((is_valid(&wrong), load(&wrong, &[("N", "1")]).is_ok()), (false, false), "{wrong}");
    }
}
