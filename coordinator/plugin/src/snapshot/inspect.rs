//! `snapshot list` and `snapshot verify`.

use std::{env, path::Path};

use muster_backup::{Checked, Entry, Pick, Place, Sidecar, Storage, catalogue};
use muster_common::text::printable;
use serde_json::{Value, json};

use crate::{
    failure::{Exit, Failure, Result},
    flags::{Global, Key, Output},
    print, render,
};

pub async fn list(global: &Global, place: &Place) -> Result<Exit> {
    let (storage, name) = Storage::of_source(place)?;
    let entries = catalogue::list(&storage, name.as_deref()).await?;
    if name.is_some() && entries.is_empty() {
        return Err(Failure::new(Exit::Usage, format!("there is no such file or folder as {place}")));
    }
    if global.wants_json() {
        print::json(&json!({ "snapshots": entries.iter().map(|entry| to_json(&storage, entry)).collect::<Vec<_>>() }));
    } else if entries.is_empty() {
        print::raw(&printable(&format!("There is no snapshot in {place}")));
    } else {
        let header = ["NAME", "TIME", "REVISION", "CLUSTER", "ETCD", "SIZE", "NOTE", "SHA-256"];
        let columns = header.len() - usize::from(global.output != Some(Output::Wide));
        print::raw(&print::table(&header[..columns], entries.iter().map(row).collect()));
    }
    Ok(Exit::Done)
}

pub async fn verify(global: &Global, place: &Place, key: &Key) -> Result<Exit> {
    let (storage, name) = Storage::of_source(place)?;
    let entry = catalogue::pick(&storage, name.as_deref(), Pick::Newest).await?;
    let checked = check(&storage, &entry, key.identity.as_deref(), &env::temp_dir()).await?;
    if global.wants_json() {
        let mut verified = to_json(&storage, &entry);
        (verified["revision"], verified["empty"]) =
            (checked.contents.revision.into(), checked.contents.is_empty.into());
        (verified["sha256"], verified["hasHash"]) = (checked.sha256.into(), checked.has_hash.into());
        print::json(&verified);
    } else {
        let verdict = print::verdict(&format!("VERIFIED: {}", storage.locate(&entry.name)), Exit::Done);
        print::raw(&(verdict + &print::prose(&describe(&entry, &checked), "")));
    }
    Ok(Exit::Done)
}

/// Verifies a snapshot by reading every page. A failure's message names the snapshot.
pub async fn check(storage: &Storage, entry: &Entry, identity: Option<&Path>, scratch: &Path) -> Result<Checked> {
    let checked =
        muster_backup::check((storage, entry), identity, scratch, print::progress_of("Checking", entry.size)).await;
    checked.map_err(Failure::from).map_err(|failure| Failure {
        message: format!("{}: {}", storage.locate(&entry.name), failure.message),
        ..failure
    })
}

pub fn describe(entry: &Entry, checked: &Checked) -> String {
    let revision = checked.contents.revision;
    let origin = entry.describe().unwrap_or(format!(
        "It is at revision {revision}. Nothing beside it says when it was taken, or of which cluster."
    ));
    let no_hash = "It has no hash, so it is a copy of a member's own file. Its pages are sound, but it lacks any writes that \
                   were still only in that member's log.";
    let empty = "It is empty: it has no key at all.";
    let cautions = [(!checked.has_hash).then_some(no_hash), checked.contents.is_empty.then_some(empty)];
    cautions.into_iter().flatten().fold(origin, |text, caution| format!("{text} {caution}"))
}

/// The sidecar's fields, with the place and the size as they are now.
pub fn to_json(storage: &Storage, entry: &Entry) -> Value {
    let mut fields = entry.sidecar.as_ref().map_or(json!({}), |sidecar| json!(sidecar));
    fields["place"] = storage.locate(&entry.name).into();
    fields["sizeBytes"] = entry.size.into();
    fields["whole"] = entry.is_whole().into();
    fields
}

fn row(entry: &Entry) -> Vec<String> {
    let known = |field: fn(&Sidecar) -> String| entry.sidecar.as_ref().map(field).unwrap_or_default();
    let note = match &entry.sidecar {
        None => "no .json",
        Some(_) if !entry.is_whole() => "damaged",
        Some(sidecar) if sidecar.empty => "empty",
        Some(sidecar) if sidecar.may_be_behind => "may be behind",
        Some(_) => "",
    };
    vec![
        entry.name.clone(),
        known(|sidecar| sidecar.time.clone()),
        known(|sidecar| sidecar.revision.to_string()),
        known(|sidecar| sidecar.cluster_id.to_string()),
        known(|sidecar| sidecar.etcd_version.clone()),
        render::size(entry.size),
        note.to_owned(),
        known(|sidecar| sidecar.sha256.clone()),
    ]
}
