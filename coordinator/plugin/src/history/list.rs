//! `history`.

use muster_backup::format_time;
use muster_history::{Deletion, Fate, History, Key, Question, Version, key::escaped};
use serde_json::{Value, json};

use super::{
    paste::Paste,
    site::Site,
    words::{self, object_to_json, with},
    worker::OfBackup,
};
use crate::{
    failure::{Exit, Result},
    flags::{self, Global, Output},
    print,
};

pub async fn run(global: &Global, flags: &flags::History) -> Result<Exit> {
    let mut selection = super::selection(global, flags.target.as_ref(), flags.name.as_ref()).await?;
    selection.namespace.take_if(|_| flags.all_namespaces);
    let is_of_one = selection.name().is_some() && selection.namespace.is_some();
    let question = Question { selection, is_of_deletions: flags.deleted, since: flags.since };
    let mut site = Site::new(global, &flags.reach)?;
    super::echo("--since", flags.since);
    let history: History =
        super::working(global, "Reading the backup", site.ask_backup(OfBackup::History(question))).await?;
    let command = history.offer.as_ref().map(|offer| Paste::new(global, &flags.reach).undelete(&offer.key, None));
    if global.wants_json() {
        print::json(&to_json(&history, flags.deleted, command));
        return Ok(Exit::Done);
    }
    let table = match flags.deleted {
        true if history.deletions.is_empty() => "No such deletion is recorded.\n".to_owned(),
        true => print::table(
            &["DELETED", "REVISION", "NAMESPACE", "OBJECT", "NOTE"],
            history.deletions.iter().map(deletion).collect(),
        ),
        false if history.versions.is_empty() => "No such change is recorded.\n".to_owned(),
        false => versions(&history, is_of_one, global.output == Some(Output::Wide)),
    };
    print::raw(&format!("{table}\n{}", print::prose(&footer(&history, command), "")));
    Ok(Exit::Done)
}

fn deletion(deletion: &Deletion) -> Vec<String> {
    let notes = [
        (deletion.took_along > 0).then(|| format!("with {}", words::objects(deletion.took_along))),
        deletion.went_with.as_ref().map(|root| format!("went with {}", Key::of(root))),
        match deletion.fate {
            Fate::Gone => None,
            Fate::Terminating => Some("still terminating".to_owned()),
            Fate::Undeleted => Some("undeleted since".to_owned()),
            Fate::Replaced => Some("created anew since".to_owned()),
        },
    ];
    let (key, note) = (Key::of(&deletion.key), Vec::from_iter(notes.into_iter().flatten()).join(", "));
    vec![words::time(deletion.time), deletion.revision.to_string(), escaped(key.namespace), key.to_string(), note]
}

fn versions(history: &History, is_of_one: bool, is_wide: bool) -> String {
    let columns = ["TIME", "REVISION", "NAMESPACE", "OBJECT", "CHANGE", "MANAGER", "UID"];
    let is_shown = [true, true, !is_of_one, !is_of_one, true, true, is_wide];
    let row = |version: &Version| {
        let key = Key::of(&version.key);
        let cells = [
            version.time.map_or("earlier".to_owned(), words::time),
            version.revision.to_string(),
            escaped(key.namespace),
            key.to_string(),
            format!("{:?}", version.change).to_lowercase(),
            if version.is_encrypted { "(encrypted)".to_owned() } else { version.manager.clone() },
            version.uid.clone(),
        ];
        Vec::from_iter(cells.into_iter().zip(is_shown).filter_map(|(cell, is_shown)| is_shown.then_some(cell)))
    };
    let header =
        Vec::from_iter(columns.into_iter().zip(is_shown).filter_map(|(name, is_shown)| is_shown.then_some(name)));
    print::table(&header, history.versions.iter().map(row).collect())
}

fn footer(history: &History, command: Option<String>) -> String {
    let mut lines = vec![words::coverage(&history.coverage)];
    if history.earlier > 0 {
        lines.push(format!(
            "Earlier lines that do not fit: {}. To narrow the list, give -n, a type or a name.",
            history.earlier
        ));
    }
    if history.routine > 0 {
        lines.push(format!(
            "Routine deletions by controllers, such as of Pods: {}. To see them, name the type.",
            history.routine
        ));
    }
    if let Some((offer, command)) = history.offer.as_ref().zip(command) {
        let when = if offer.is_terminating { " once it has gone" } else { "" };
        lines.push(format!("\nTo bring {} back{when}:\n{command}", Key::of(&offer.key)));
    }
    lines.join("\n")
}

fn to_json(history: &History, is_of_deletions: bool, command: Option<String>) -> Value {
    let deletion = |it: &Deletion| {
        let went_with = it.went_with.as_deref().map(object_to_json);
        let fields = json!({
            "time": format_time(it.time), "revision": it.revision, "state": it.fate,
            "tookAlong": it.took_along, "wentWith": went_with,
        });
        with(object_to_json(&it.key), fields)
    };
    let version = |it: &Version| {
        let fields = json!({
            "time": it.time.map(format_time), "revision": it.revision, "change": it.change,
            "manager": it.manager, "uid": it.uid, "encrypted": it.is_encrypted,
        });
        with(object_to_json(&it.key), fields)
    };
    let list = match is_of_deletions {
        true => {
            json!({ "deletions": Value::from_iter(history.deletions.iter().map(deletion)), "routine": history.routine })
        }
        false => json!({ "versions": Value::from_iter(history.versions.iter().map(version)) }),
    };
    let command = command.as_ref().and_then(|line| line.strip_prefix("$ "));
    with(
        list,
        json!({ "backup": words::coverage_to_json(&history.coverage), "earlier": history.earlier, "command": command }),
    )
}
