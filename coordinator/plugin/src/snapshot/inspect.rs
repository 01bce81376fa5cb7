//! `snapshot list` and `snapshot verify`.

use std::io;

use muster_common::text::printable;
use serde_json::{Value, json};

use crate::{
    archive::{self, Entry, Pick, Place, Shelf},
    failure::{Exit, Failure, Result},
    flags::{Global, Key, Output},
    print, render,
};

pub async fn list(global: &Global, place: &Place) -> Result<Exit> {
    let (shelf, name) = Shelf::at(place)?;
    let entries = archive::list(&shelf, name.as_deref()).await?;
    if name.is_some() && entries.is_empty() {
        return Err(Failure::new(Exit::Usage, format!("there is no such file or folder as {place}")));
    }
    if global.wants_json() {
        print::json(&json!({ "snapshots": entries.iter().map(|entry| to_json(&shelf, entry)).collect::<Vec<_>>() }));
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
    let (shelf, name) = Shelf::at(place)?;
    let entry = archive::pick(&shelf, name.as_deref(), Pick::Newest).await?;
    let sha256 = archive::unpack(&shelf, &entry, key.identity.as_deref(), io::sink()).await?;
    if global.wants_json() {
        let mut verified = to_json(&shelf, &entry);
        verified["sha256"] = sha256.into();
        print::json(&verified);
    } else {
        let verdict = print::verdict(&format!("VERIFIED: {}", shelf.locate(&entry.name)), Exit::Done);
        print::raw(&(verdict + &print::prose(&entry.describe(), "")));
    }
    Ok(Exit::Done)
}

/// The sidecar's fields, with the place and the size as they are now.
pub fn to_json(shelf: &Shelf, entry: &Entry) -> Value {
    let mut fields = entry.sidecar.as_ref().map_or(json!({}), |sidecar| json!(sidecar));
    fields["place"] = shelf.locate(&entry.name).into();
    fields["sizeBytes"] = entry.size.into();
    fields["whole"] = entry.is_whole().into();
    fields
}

fn row(entry: &Entry) -> Vec<String> {
    let known = |field: fn(&archive::Sidecar) -> String| entry.sidecar.as_ref().map(field).unwrap_or_default();
    let note = match &entry.sidecar {
        None => "no .json",
        Some(_) if !entry.is_whole() => "damaged",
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
