//! Reads the upgrade steps out of `CHANGELOG.md`, so that the tests run what people are told to type.

use std::{collections::BTreeMap, fs};

use muster_lab::repository;

/// By heading, whatever each entry's upgrade step has in backquotes.
pub fn entries() -> BTreeMap<String, Vec<String>> {
    let text = fs::read_to_string(repository().join("CHANGELOG.md")).unwrap();
    let entry = |section: &str| {
        let (heading, body) = section.split_once('\n').unwrap();
        let (_, step) = body.split_once("**Upgrade step:**").unwrap_or_else(|| panic!("`{heading}` has no step"));
        (heading.to_owned(), step.split('`').skip(1).step_by(2).map(str::to_owned).collect())
    };
    text.split("\n## ").skip(1).map(entry).collect()
}

/// The part of an entry's step that has `text`, as words.
pub fn step(heading: &str, text: &str) -> Vec<String> {
    let found = entries()[heading].iter().find(|step| step.contains(text)).cloned();
    found.unwrap_or_else(|| panic!("`{heading}` has no step with `{text}`")).split(' ').map(str::to_owned).collect()
}
