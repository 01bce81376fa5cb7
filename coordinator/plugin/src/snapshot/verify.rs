//! `snapshot verify`: reads every snapshot and all of the log, and proves each stretch of log against the next base.

use std::{env, path::Path};

use anyhow::Context;
use muster_backup::{At, Backup, Checked, Entry, Pick, Place, Span, Storage, catalogue, proof};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use super::inspect;
use crate::{
    failure::{Exit, Failure, Result},
    flags::{Global, Key},
    print,
};

/// What has been found so far.
#[derive(Default)]
struct Verdict {
    snapshots: usize,
    /// The stretches of log that lead from one base to exactly the next.
    proven: Vec<Value>,
    warnings: Vec<String>,
    has_gaps: bool,
    failures: Vec<Failure>,
}

pub async fn run(global: &Global, place: &Place, key: &Key) -> Result<Exit> {
    let ((storage, name), identity) = (Storage::of_source(place)?, key.identity.as_deref());
    let entry = catalogue::pick(&storage, name.as_deref(), Pick::Newest).await?;
    let (mut verdict, mut newest) = (Verdict::default(), None::<Checked>);
    if name.is_some() {
        newest = verdict.note(inspect::check(&storage, &entry, identity, &env::temp_dir()).await, true);
    } else {
        let backup = Backup::read(&storage).await?;
        let mut spans = backup.spans();
        // Oldest first within each timeline, so that no more than two snapshots are open at once.
        spans.reverse();
        spans.sort_by_key(|span| {
            (span.sidecar.timeline == entry.sidecar.as_ref().and_then(|it| it.timeline), span.sidecar.timeline)
        });
        newest = verdict.check_all(&backup, &spans, &entry, identity).await.or(newest);
    }
    verdict.warnings.iter().for_each(|warning| print::note(&format!("warning: {warning}.")));
    if let Some(failure) = verdict.failures.into_iter().reduce(|first, next| first.and(&next.message)) {
        return Err(failure);
    }
    let checked = newest.context("the newest snapshot was pruned meanwhile; try again")?;
    if global.wants_json() {
        let mut verified = inspect::to_json(&storage, &entry);
        (verified["revision"], verified["empty"]) =
            (checked.contents.revision.into(), checked.contents.is_empty.into());
        (verified["sha256"], verified["hasHash"]) = (checked.sha256.into(), checked.has_hash.into());
        (verified["proven"], verified["warnings"]) = (verdict.proven.into(), verdict.warnings.into());
        print::json(&verified);
    } else {
        let mut words = inspect::describe(&entry, &checked);
        if verdict.snapshots > 1 {
            words += &format!(" Earlier snapshots there that are sound too: {}.", verdict.snapshots - 1);
        }
        if name.is_none() && entry.sidecar.iter().any(|sidecar| sidecar.timeline.is_some()) {
            let (proven, state) = (verdict.proven.len(), if verdict.has_gaps { "has gaps" } else { "is whole" });
            words += &format!(
                " The log {state}. Stretches of it that are proven to lead to exactly the next base: {proven}."
            );
        }
        let verdict = print::verdict(&format!("VERIFIED: {}", storage.locate(&entry.name)), Exit::Done);
        print::raw(&(verdict + &print::prose(&words, "")));
    }
    Ok(Exit::Done)
}

impl Verdict {
    /// Returns `newest`, if that is sound.
    async fn check_all(
        &mut self,
        backup: &Backup<'_>,
        spans: &[Span],
        newest: &Entry,
        identity: Option<&Path>,
    ) -> Option<Checked> {
        let (mut earlier, mut of_newest) = (None::<(&Span, Checked)>, None::<Checked>);
        for (at, span) in spans.iter().enumerate() {
            let is_newest = span.base.name == newest.name;
            let checked = inspect::check(backup.storage, &span.base, identity, &env::temp_dir()).await;
            // A recorder may be at work there.
            let is_pruned = checked.is_err() && !backup.still_has(&span.base).await;
            let mut checked = if is_pruned { None } else { self.note(checked, is_newest) };
            self.snapshots += usize::from(checked.is_some());
            if let Some((earlier, base)) = earlier.take().filter(|(earlier, _)| earlier.leads_to(&span.sidecar))
                && let Some(next) = checked.take()
            {
                let (result, next) = prove(backup, (earlier, base), (span, next), identity).await;
                checked = next;
                if result.is_ok() || backup.still_has(&earlier.base).await {
                    let stretch = json!({ "fromRevision": earlier.first.revision, "toRevision": span.first.revision });
                    let proven = self.note(result, true).map(|()| stretch);
                    self.proven.extend(proven);
                }
            }
            let Some(checked) = checked else { continue };
            match spans.get(at + 1).filter(|next| next.sidecar.timeline == span.sidecar.timeline) {
                Some(next) if span.leads_to(&next.sidecar) => {
                    earlier = Some((span, checked));
                    continue;
                }
                next => {
                    self.note(check_rest(backup, span, next, identity).await, true);
                    if span.sidecar.timeline.is_some() && (next.is_some() || span.segments.is_empty()) {
                        let (place, last) = (backup.storage.locate(&span.base.name), span.last);
                        self.warnings
                            .push(format!("the log after {place} ends at {last}, as it does after a daily base"));
                        self.has_gaps = true;
                    }
                }
            }
            of_newest = of_newest.or(is_newest.then_some(checked));
        }
        of_newest
    }

    /// An older snapshot that needs another key is only warned of. It may be another cluster's, or from an earlier key.
    fn note<T>(&mut self, result: Result<T>, needs_key: bool) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(failure) if failure.exit == Exit::Usage && !needs_key => {
                self.warnings.push(format!("not checked: {}", failure.message));
            }
            Err(failure) => self.failures.push(failure),
        }
        None
    }
}

/// Hands the later base back, for the next proof.
async fn prove(
    backup: &Backup<'_>,
    (earlier, mut base): (&Span, Checked),
    (later, mut next): (&Span, Checked),
    identity: Option<&Path>,
) -> (Result<()>, Option<Checked>) {
    let log = match backup.log(earlier, At::Revision(later.first.revision), identity, &env::temp_dir()).await {
        Ok(log) => log,
        Err(error) => return (Err(error.into()), Some(next)),
    };
    let _working = print::spinner("Proving the log");
    let compared = spawn_blocking(move || (proof::check(&mut base, &log, &mut next, &env::temp_dir()), next)).await;
    let Ok((result, next)) = compared else {
        return (Err(Failure::new(Exit::Unknown, "the proof was cut short")), None);
    };
    let place = backup.storage.locate(&later.base.name);
    let named =
        |failure: Failure| Failure { message: format!("{place} is not proven: {}", failure.message), ..failure };
    (result.map_err(|error| named(error.into())), Some(next))
}

/// Reads a log that leads to no later base. `next` is the following base of its timeline.
async fn check_rest(backup: &Backup<'_>, span: &Span, next: Option<&Span>, identity: Option<&Path>) -> Result<()> {
    let log = backup.log(span, At::Revision(i64::MAX), identity, &env::temp_dir()).await?;
    spawn_blocking(move || log.check()).await.context("the check was cut short")??;
    // Before a later base a gap can be right: a daily base has no log, and a bucket has none from a recorder's standby.
    let was_pruned = |next: &Span| {
        span.segments.is_empty() && span.beyond_gap.iter().all(|file| file.extent.revision >= next.first.revision)
    };
    let may_have_gap = next.is_some_and(|next| was_pruned(next) || matches!(backup.storage, Storage::Bucket(_)));
    Ok(if may_have_gap { Ok(()) } else { backup.check_end(span) }?)
}
