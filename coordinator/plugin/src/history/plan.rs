//! An undelete's plan, laid out for people and as JSON.

use std::collections::{BTreeMap, BTreeSet};

use muster_backup::format_time;
use muster_history::{
    Key,
    key::{NAMESPACES, escaped},
    undelete::{Conflict, Found, Item, Plan, Verdict},
};
use serde_json::{Value, json};

use super::{
    paste::Paste,
    words::{self, object_to_json, with},
};
use crate::print;

/// How many names of one type, and how many conflicts, are shown without `-o wide`.
const MOST_NAMES: usize = 10;
const MOST_CONFLICTS: usize = 50;

pub fn text(found: &Found, plan: &Plan, paste: &Paste, is_wide: bool) -> String {
    let (root, to_put_back) = (Key::of(&found.root), plan.to_put_back());
    let mut text = print::prose(&origin(found), "");
    let mut by_type: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for key in to_put_back.keys().map(|key| Key::of(key)) {
        let is_elsewhere =
            !["", root.namespace].contains(&key.namespace) && (root.folder, root.name) != (NAMESPACES, key.namespace);
        let namespace = if is_elsewhere { escaped(key.namespace) + "/" } else { String::new() };
        by_type.entry(escaped(&key.type_name())).or_default().push(namespace + &escaped(key.name));
    }
    if !by_type.is_empty() {
        text += &format!("\nTo put back, {}:\n", words::objects(to_put_back.len() as u64));
    }
    for (name, mut objects) in by_type {
        let more = objects.split_off(if is_wide { objects.len() } else { objects.len().min(MOST_NAMES) }).len();
        let more = if more > 0 { format!(", and {more} more") } else { String::new() };
        text += &print::prose(&format!("{name}: {}{more}", objects.join(", ")), "  ");
    }
    let notes = notes(found, plan, paste);
    text += &if notes.is_empty() { String::new() } else { format!("\n{}", print::prose(&notes.join("\n"), "")) };
    let conflicts = Vec::from_iter(plan.conflicts());
    if !conflicts.is_empty() {
        text += &format!("\nConflicts, which are NOT put back, {}:\n", words::objects(conflicts.len() as u64));
    }
    for (key, conflict) in conflicts.iter().take(if is_wide { usize::MAX } else { MOST_CONFLICTS }) {
        text += &print::prose(&format!("{}: {conflict}", Key::of(key).arguments()), "  ");
    }
    if conflicts.len() > MOST_CONFLICTS && !is_wide {
        text += "  -o wide shows the rest.\n";
    }
    text
}

/// Why nothing can be put back, and the way out.
pub fn refusal(found: &Found, conflict: &Conflict, paste: &Paste) -> String {
    let way_out = match (conflict, conflict.needs_first()) {
        (_, Some(first)) => format!(
            "\nUndelete that instead, which brings along all that went with it:\n{}",
            paste.undelete(first, None)
        ),
        // Once the new one has been deleted, its deletion is the last, so the command must name the moment.
        (Conflict::NameTaken, _) => {
            format!(
                "\nIf you would rather have the old one, delete the new one, and then:\n{}",
                paste.undelete(&found.root, Some(found.revision))
            )
        }
        _ => String::new(),
    };
    format!("cannot undelete {}. {conflict}{way_out}", Key::of(&found.root).arguments())
}

fn origin(found: &Found) -> String {
    let (root, revision) = (Key::of(&found.root).arguments(), found.revision);
    match (found.deleted_at, found.end.filter(|end| end.revision == revision)) {
        (Some(time), _) => format!(
            "{root} was deleted at {}. This takes it as it was just before, at revision {revision}.",
            words::time(time)
        ),
        _ if found.is_before_deletion => {
            format!("This takes {root} as it was just before its deletion, at revision {revision}.")
        }
        (None, Some(end)) => format!(
            "This takes {root} as it was at the end of the backup, which is {end}. Any later change to it is not there."
        ),
        (None, None) => format!("This takes {root} as it was at revision {revision}."),
    }
}

fn notes(found: &Found, plan: &Plan, paste: &Paste) -> Vec<String> {
    let count = |verdict: Verdict| plan.items.values().filter(|item| item.verdict == verdict).count() as u64;
    let left =
        Vec::from_iter(found.left_to_controllers.iter().map(|(name, count)| format!("{} ({count})", escaped(name))));
    let unreadable = Vec::from_iter(found.perhaps_dependents.iter().map(|key| paste.undelete(key, None)));
    let notes = [
        (count(Verdict::Present) > 0).then(|| format!("There already: {}.", words::objects(count(Verdict::Present)))),
        (count(Verdict::Remade) > 0).then(|| format!("Made anew by their controllers: {}.", words::objects(count(Verdict::Remade)))),
        (!left.is_empty()).then(|| format!("Left for controllers to make again: {}.", left.join(", "))),
        (!unreadable.is_empty()).then(|| {
            format!(
                "Some encrypted objects were deleted within a minute of it. muster cannot read whether it owned them. If it \
                 did, then afterwards:\n{}",
                unreadable.join("\n")
            )
        }),
    ];
    plan.cautions().into_iter().chain(notes.into_iter().flatten()).collect()
}

/// `written` has the keys that this run has put back.
pub fn to_json(found: &Found, plan: &Plan, paste: &Paste, written: &BTreeSet<String>) -> Value {
    let object = |(key, Item { object, verdict }): (&&str, &Item)| {
        let (state, conflict) = match verdict {
            Verdict::Present if written.contains(*key) => ("putBack", None),
            Verdict::PutBack => ("missing", None),
            Verdict::Present => ("present", None),
            Verdict::Remade => ("remade", None),
            Verdict::Conflict(it) => ("conflict", Some(json!({ "reason": it.reason(), "message": it.to_string() }))),
        };
        with(object_to_json(key), json!({ "uid": object.summary.uid, "state": state, "conflict": conflict }))
    };
    json!({
        "object": object_to_json(&found.root), "revision": found.revision, "deletedAt": found.deleted_at.map(format_time),
        "objects": Value::from_iter(plan.items.iter().map(object)), "putBack": written.len(),
        "leftToControllers": found.left_to_controllers, "notes": notes(found, plan, paste),
    })
}
