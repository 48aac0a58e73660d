//! `include`.

use crate::{folder, load_in, task};

#[test]
fn included_files_merge_in_name_order() {
    let pipeline = |name| {
        format!("include: shared.yaml\npipelines: {{ {name}: {{ tasks: {{ t: {{ noop: true, retry: twice }} }} }} }}")
    };
    let folder = folder(&[
        ("recoup.yaml", "include: [parts/*.yaml, '*.yaml']\nalerts: { page: d }\ndatabases: { a: 'sqlite:a' }"),
        ("parts/b.yaml", &pipeline("b")),
        ("parts/a.yaml", &pipeline("a")),
        ("parts/.draft.yaml", "not: valid"),
        (
            "shared.yaml",
            "policies: { twice: { steps: 2x1s } }\ndestinations: { d: { file: d } }\ndatabases:\n  b: ${B}",
        ),
    ]);
    let project = load_in(&folder, &[("B", "sqlite:b")]).unwrap();
    assert_eq!(project.pipelines.keys().collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(project.databases.values().map(|url| url.expose()).collect::<Vec<_>>(), ["sqlite:a", "sqlite:b"]);
    assert_eq!(project.pipelines["a"].tasks["t"].settings.retry.as_ref().unwrap().max(), 2);
    assert_eq!(project.base, folder.path());
}

#[test]
fn a_mistake_is_placed_in_the_included_file() {
    for (text, line, expected) in [
        (&*task("noop: true\nafter: other"), 6, "unknown task `other`"),
        ("databases:\n  a: sqlite:b", 2, "`databases` has `a` already, at "),
        ("policies:\nstore: sqlite:b", 2, "unknown key `store`"),
        ("policies:\ninclude: recoup.yaml", 2, "the files form a cycle"),
        ("include: part.yaml", 1, "the files form a cycle"),
        ("policies:\ninclude: gone/*.yaml", 2, "no file matches"),
        ("policies:\n  a: b: c", 2, "not valid YAML"),
    ] {
        let folder = folder(&[("recoup.yaml", "include: part.yaml\ndatabases:\n  a: sqlite:a"), ("part.yaml", text)]);
        let error = load_in(&folder, &[]).err().unwrap();
        assert_eq!((error.file(), error.line()), (&*folder.path().join("part.yaml"), Some(line)), "{error}");
        assert!(error.message().contains(expected), "{error}");
    }
}
