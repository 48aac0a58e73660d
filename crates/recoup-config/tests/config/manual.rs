//! The manual's whole examples load.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::folder;

const MARKED: &str = "```yaml\n# recoup.yaml\n";

/// Each marked example, with its page.
pub(crate) fn examples() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files = [root.join("docs"), root].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let pages = files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "md"));
    let mut examples = Vec::new();
    for page in pages {
        for block in fs::read_to_string(&page).unwrap().split(MARKED).skip(1) {
            examples.push((page.clone(), block.split_once("```").unwrap().0.to_owned()));
        }
    }
    assert!(!examples.is_empty());
    examples
}

#[test]
fn every_marked_example_loads() {
    for (page, yaml) in examples() {
        let stub = |name: &str| (!yaml.contains(&format!("${{{name}:-"))).then(|| stub_value(name).to_owned());
        let folder = folder(&[("recoup.yaml", &yaml)]);
        if let Err(error) = recoup_config::load_with(&folder.path().join("recoup.yaml"), &stub) {
            panic!("{}: {error}", page.display());
        }
    }
}

fn stub_value(name: &str) -> &'static str {
    match name {
        _ if name.contains("DATABASE") => "postgres://127.0.0.1/stub",
        _ if name.contains("URL") || name.contains("WEBHOOK") => "http://127.0.0.1:1",
        _ => "stub",
    }
}
