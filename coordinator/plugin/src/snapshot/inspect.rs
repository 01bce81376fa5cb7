//! `snapshot list`, and how a snapshot is described.

use std::path::Path;

use muster_backup::{Backup, Checked, Entry, Place, Proof, Sidecar, Span, Storage, catalogue, format_time};
use muster_common::text::printable;
use serde_json::{Value, json};

use crate::{
    failure::{Exit, Failure, Result},
    flags::{Global, Output},
    print, render,
};

pub async fn list(global: &Global, place: &Place) -> Result<Exit> {
    let (storage, name) = Storage::of_source(place)?;
    let backup = match &name {
        Some(name) => {
            Backup { storage: &storage, entries: catalogue::list(&storage, Some(name)).await?, segments: Vec::new() }
        }
        None => Backup::read(&storage).await?,
    };
    let (entries, spans) = (&backup.entries, backup.recorded_spans());
    if name.is_some() && entries.is_empty() {
        return Err(Failure::new(Exit::Usage, format!("there is no such file or folder as {place}")));
    }
    if global.wants_json() {
        let snapshots: Vec<Value> = entries.iter().map(|entry| to_json(&storage, entry)).collect();
        print::json(&json!({ "snapshots": snapshots, "spans": spans.iter().map(span_to_json).collect::<Vec<_>>() }));
    } else if entries.is_empty() {
        print::raw(&printable(&format!("There is no snapshot in {place}")));
    } else {
        let header = ["NAME", "TIME", "REVISION", "CLUSTER", "ETCD", "SIZE", "NOTE", "SHA-256"];
        let columns = header.len() - usize::from(global.output != Some(Output::Wide));
        print::raw(&print::table(&header[..columns], entries.iter().map(row).collect()));
        if !spans.is_empty() {
            let table =
                print::table(&["FROM", "TO", "REVISIONS", "CLUSTER", "LOG"], spans.iter().map(span_row).collect());
            print::raw(&format!(
                "\n{}{table}",
                print::prose("Any moment in these spans can be restored, with --at:", "")
            ));
        }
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
        Some(sidecar) if sidecar.proof == Some(Proof::Failed) => "failed its proof",
        Some(sidecar) if sidecar.proof == Some(Proof::Passed) => "proven",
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

fn span_to_json(span: &Span) -> Value {
    json!({
        "clusterId": span.sidecar.cluster_id,
        "timeline": span.sidecar.timeline,
        "fromRevision": span.first.revision,
        "fromTime": format_time(span.first.time),
        "toRevision": span.last.revision,
        "toTime": format_time(span.last.time),
        "logBytes": log_bytes(span),
    })
}

fn span_row(span @ Span { first, last, sidecar, .. }: &Span) -> Vec<String> {
    let (revisions, size) = (format!("{}-{}", first.revision, last.revision), render::size(log_bytes(span)));
    vec![format_time(first.time), format_time(last.time), revisions, sidecar.cluster_id.to_string(), size]
}

fn log_bytes(span: &Span) -> u64 {
    span.segments.iter().fold(0, |sum, segment| sum.saturating_add(segment.size))
}
