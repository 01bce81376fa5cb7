//! How objects, times and a backup's reach are shown.

use muster_backup::{Moment, format_time};
use muster_history::{Coverage, Key};
use serde_json::{Value, json};

/// In whole seconds, which keeps a table narrow.
pub fn time(millis: u64) -> String {
    format_time(millis - millis % 1000)
}

pub fn objects(count: u64) -> String {
    format!("{count} object{}", if count == 1 { "" } else { "s" })
}

pub fn coverage(Coverage { first, last, gaps, damage }: &Coverage) -> String {
    let mut text = match first.time == last.time {
        true => format!("The backup is of {}, and has no log.", time(last.time)),
        false => format!("The backup goes from {} to {}.", time(first.time), time(last.time)),
    };
    text.extend(
        gaps.iter().map(|(from, to)| format!(" It has nothing from {} to {}.", time(from.time), time(to.time))),
    );
    text.extend(damage.iter().map(|why| format!("\nIt should go further, but {why}.")));
    text
}

pub fn coverage_to_json(coverage: &Coverage) -> Value {
    let span = |from: &Moment, to: &Moment| {
        json!({
            "from": format_time(from.time), "fromRevision": from.revision,
            "to": format_time(to.time), "toRevision": to.revision,
        })
    };
    let gaps = Value::from_iter(coverage.gaps.iter().map(|(from, to)| span(from, to)));
    with(span(&coverage.first, &coverage.last), json!({ "gaps": gaps, "damage": coverage.damage }))
}

pub fn object_to_json(key: &str) -> Value {
    let key = Key::of(key);
    json!({ "type": key.type_name(), "namespace": key.namespace, "name": key.name })
}

/// The fields of two JSON objects together.
pub fn with(fields: Value, more: Value) -> Value {
    [fields, more].into_iter().flat_map(|it| it.as_object().cloned()).flatten().collect()
}
