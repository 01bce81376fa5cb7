//! Values that the release's chart took are still taken, and have the same defaults.

use std::{collections::BTreeSet, fs};

use muster_lab::{process::tool, *};
use serde_json::Value;

use crate::assert_nothing_has_gone;

fn read(build: Build, file: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(build.source("deploy/chart").join(file)).unwrap()).unwrap()
}

/// Such as `.policy.minVoters is 1`.
fn defaults(path: &str, value: &Value) -> BTreeSet<String> {
    match value.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => fields.iter().flat_map(|(name, field)| defaults(&format!("{path}.{name}"), field)).collect(),
        None => [format!("{path} is {value}")].into(),
    }
}

/// Each value that a schema names, with a default or without, and each choice that it offers.
fn choices(path: &str, schema: &Value) -> BTreeSet<String> {
    let fields = schema["properties"].as_object().into_iter().flatten();
    let inner = fields.map(|(name, field)| (format!("{path}.{name}"), field));
    let inner = inner.chain(schema.get("items").map(|items| (format!("{path}[]"), items)));
    let offered = schema["enum"].as_array().into_iter().flatten().map(|choice| format!("{path} takes {choice}"));
    inner.flat_map(|(path, schema)| choices(&path, schema)).chain(offered).chain([path.to_owned()]).collect()
}

#[test]
fn every_value_keeps_its_default() {
    let [mut released, current] =
        [Build::Released, Build::Current].map(|build| defaults("", &read(build, "values.yaml")));
    // The preset has changed, and it decides those that are null. `steps` compares what they come to.
    released.retain(|default| !default.starts_with(".preset ") && !default.ends_with(" is null"));
    assert!(released.contains(".policy.minVoters is 1"), "the values were misread: {released:#?}");
    assert_nothing_has_gone(&released, &current);
}

#[test]
fn every_value_and_choice_is_still_in_the_schema() {
    let [released, current] =
        [Build::Released, Build::Current].map(|build| choices("", &read(build, "values.schema.json")));
    assert!(released.contains(r#".admission takes "deny""#), "the schema was misread: {released:#?}");
    assert_nothing_has_gone(&released, &current);
}

#[tokio::test]
async fn the_releases_values_render_in_each_of_its_profiles() {
    for profile in read(Build::Released, "files/profiles.yaml").as_object().unwrap().keys() {
        let mut helm = tool("helm");
        helm.args(["template", "muster", "--kube-version=1.34.0", &format!("--set=profile={profile}")])
            .arg(flag("values", Build::Released.source("deploy/chart/values.yaml")))
            .arg(Build::Current.source("deploy/chart"));
        Output::of(&mut helm).await.exits(0).says("kind: Deployment");
    }
}
