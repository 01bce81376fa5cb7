//! `snapshot export`: an ordinary snapshot of a recorded moment.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use muster_backup::{At, Choice, Entry, Place, Sidecar, Storage};
use muster_common::text::printable;

use super::inspect;
use crate::{
    failure::{Exit, Failure, Result},
    flags::{Export, Global},
    print, render,
};

pub async fn run(global: &Global, flags: &Export) -> Result<Exit> {
    let not_a_file =
        || Failure::new(Exit::Usage, "FILE must be a new file on this machine, and not a folder or a bucket");
    let Place::Local(_) = &flags.file else { return Err(not_a_file()) };
    let (to, Some(name)) = Storage::at(&flags.file)? else { return Err(not_a_file()) };
    to.prepare(false)?;
    to.check_is_free(&name).await?;
    let ((from, only), scratch) = (Storage::of_source(&flags.source)?, to.spools());
    let (identity, at) = (flags.key.identity.as_deref(), flags.at);
    let choice = choose((&from, only.as_deref()), at, identity, &scratch).await?;
    let (moment, Choice { base, replay, .. }) = (choice.moment(), choice);
    let (Some(moment), Some(sidecar)) = (moment, base.sidecar.clone()) else {
        let place = from.locate(&base.name);
        return Err(Failure::new(
            Exit::Usage,
            format!("{place} is no snapshot of muster's: it has no .json beside it"),
        ));
    };

    let (checked, spool) = (inspect::check(&from, &base, identity, &scratch).await?, to.spool()?);
    let file = spool.as_file().try_clone().context("cannot write the snapshot")?;
    let working = print::spinner("Applying the log");
    let exported = match replay {
        Some(replay) => replay.onto(checked, Some(file), &scratch).await?,
        None => checked.copy_into(file, &scratch).await?,
    };
    drop(working);
    let sidecar = Sidecar { encrypted: false, timeline: None, proof: None, ..sidecar.taken_at(moment.time / 1000) };
    let sidecar = sidecar.describing(exported.contents, exported.sha256, exported.size);
    to.publish(&name, spool, &sidecar, Arc::new(|_| {})).await?;

    if global.wants_json() {
        let mut fields =
            inspect::to_json(&to, &Entry { name, size: sidecar.size_bytes, modified: 0, sidecar: Some(sidecar) });
        fields["base"] = from.locate(&base.name).into();
        print::json(&fields);
    } else {
        let (size, place) = (render::size(sidecar.size_bytes), to.locate(&name));
        print::raw(&printable(&format!("Exported {moment} ({size}) to {place}")));
    }
    Ok(Exit::Done)
}

/// Says first how a time was understood, since it may have been typed as an age, or with no zone.
pub async fn choose(
    source: (&Storage, Option<&str>),
    at: Option<At>,
    identity: Option<&Path>,
    scratch: &Path,
) -> Result<Choice> {
    if let Some(time @ At::Time(_)) = at {
        print::note(&format!("--at is {time}."));
    }
    let _working = print::spinner("Reading the log");
    Ok(Choice::find(source, at, identity, scratch).await?)
}
