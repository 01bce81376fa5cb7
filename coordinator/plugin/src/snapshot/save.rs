//! `snapshot save`. It writes the snapshot to a spool file, reads it back, gives it its name, and only then prunes.
//! That order keeps the older snapshots safe.

use std::time::Duration;

use anyhow::Context;
use muster_backup::{
    Entry, Place, Recipients, Sidecar, Storage, Stored,
    prune::{self, Keep},
};
use muster_common::{
    shutdown,
    text::{causes, printable},
};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    inspect, notice,
    source::{Source, Stream},
    take::{Account, Taken, take},
};
use crate::{
    failure::{Exit, Failure, Result},
    flags::{Encryption, Global, Save},
    print, render,
};

struct Saved {
    name: String,
    sidecar: Sidecar,
    source: Source,
}

/// `late` is the failure for when `limit` has passed.
pub async fn run(global: &Global, flags: &Save, limit: Duration, late: Failure) -> Result<Exit> {
    recipients(&flags.encryption, matches!(flags.place, Place::Bucket { .. }))?;
    let (storage, given_name) = Storage::at(&flags.place)?;
    if given_name.is_some() && flags.keep.is_some() {
        return Err(Failure::new(
            Exit::Usage,
            "--keep needs a folder, and DEST is not one; if it should be, end it with /",
        ));
    }
    storage.prepare(given_name.is_none())?;
    let (deadline, stop) = (Instant::now() + limit, shutdown::on_signal().context("cannot listen for signals")?);
    let mut account = Account::default();
    let saved = tokio::select! {
        saved = save(global, flags, (&storage, given_name), &mut account) => saved,
        () = sleep_until(deadline) => Err(late),
        () = stop.cancelled() => Err(Failure::new(Exit::Unknown, "it was interrupted")),
    };
    let saved = match saved {
        Ok(saved) => saved,
        Err(failure) => return Err(give_up(&storage, account, failure).await),
    };
    let stored = storage.confirm(&saved.name, saved.sidecar.size_bytes).await.context("nothing was pruned for it")?;

    // From here on, only warn. After a failure a scheduler would take another snapshot, which would prune a good one.
    let (name, sidecar) = (saved.name.clone(), saved.sidecar.clone());
    let followed = stop
        .run_until_cancelled(timeout_at(deadline, follow_up(global, flags, &storage, (saved, stored), &mut account)));
    if !matches!(followed.await, Some(Ok(()))) {
        account.warnings.push("it is saved, but telling the coordinator or the pruning was cut short".to_owned());
    }
    account.warnings.iter().for_each(|warning| print::note(&format!("warning: {warning}.")));
    if global.wants_json() {
        let mut saved =
            inspect::to_json(&storage, &Entry { name, size: sidecar.size_bytes, modified: 0, sidecar: Some(sidecar) });
        (saved["pruned"], saved["warnings"]) = (account.pruned.into(), account.warnings.into());
        print::json(&saved);
    } else {
        let (revision, size) = (sidecar.revision, render::size(sidecar.size_bytes));
        print::raw(&printable(&format!("Saved revision {revision} ({size}) to {}", storage.locate(&name))));
        account.pruned.iter().for_each(|place| _ = print::raw(&printable(&format!("Pruned {place}"))));
    }
    Ok(Exit::Done)
}

/// A snapshot holds every Secret, so it goes to a bucket in the clear only if someone has said so.
pub fn recipients(flags: &Encryption, is_for_bucket: bool) -> Result<Recipients> {
    let recipients = Recipients::parse(&flags.encrypt_to)?;
    let refusal = match (recipients.encrypt(), flags.no_encrypt) {
        (true, true) => "give only one of --encrypt-to and --no-encrypt",
        (false, false) if is_for_bucket => {
            "a snapshot holds every Secret, so saving to a bucket needs --encrypt-to with an age public key. \
             `age-keygen -o age.key` makes one. To save in the clear all the same, give --no-encrypt"
        }
        _ => return Ok(recipients),
    };
    Err(Failure::new(Exit::Usage, refusal))
}

async fn save(
    global: &Global,
    flags: &Save,
    (storage, given_name): (&Storage, Option<String>),
    account: &mut Account,
) -> Result<Saved> {
    // Check only a name that a person gave, because checking needs permission to list. A name that muster generates
    // contains the time and the revision, so it cannot clash.
    if let Some(name) = &given_name {
        storage.check_is_free(name).await?;
    }
    let Taken { spool, sidecar, source } = take(global, flags, storage, account).await?;
    let name = given_name.unwrap_or_else(|| sidecar.file_name());
    storage.publish(&name, spool, &sidecar, print::progress_of("Uploading", sidecar.size_bytes)).await?;
    Ok(Saved { name, sidecar, source })
}

/// Tells the coordinator of the snapshot, and prunes older ones. Each step is skipped if the snapshot is not fit for
/// it.
async fn follow_up(
    global: &Global,
    flags: &Save,
    storage: &Storage,
    (saved, stored): (Saved, Stored),
    account: &mut Account,
) {
    let Saved { name, sidecar, source } = saved;
    let (warnings, member) = (&mut account.warnings, &source.about.member_id);
    if sidecar.empty {
        warnings.push(format!(
            "this snapshot is empty: member {member} has no key at all, as after a wipe. None was pruned"
        ));
    } else if sidecar.may_be_behind {
        warnings.push(format!(
            "no member could prove itself current and sound, so this snapshot, from member {member}, may be behind. None was pruned"
        ));
    }
    warnings.extend(source.doubt.filter(|_| !sidecar.empty));
    if let Stream::Coordinator(client, _) = source.stream
        && !sidecar.empty
        && let Err(failure) = notice::tell(global, client, notice::of(flags, &sidecar, &storage.locate(&name))).await
    {
        warnings.push(format!("it is saved, but status will not show it: {}", failure.message));
    }
    if let Stored::Unconfirmed(why) = stored {
        return warnings
            .push(format!("the server took it, but its size there was not checked, so none was pruned: {why}"));
    }
    if let Some(keep) = flags.keep.filter(|_| !sidecar.is_doubtful())
        && let Err(error) =
            prune::after_save(storage, &sidecar, Keep { count: keep as usize, daily: 0 }, &mut account.pruned).await
    {
        warnings.push(format!("it is saved, but the pruning failed: {}", causes(error.as_ref())));
    }
}

async fn give_up(storage: &Storage, mut account: Account, failure: Failure) -> Failure {
    if let Err(error) = storage.abort_upload().await {
        account.warnings.push(format!("the parts that were uploaded could not be deleted: {}", causes(error.as_ref())));
    }
    account.warnings.iter().for_each(|warning| print::note(&format!("warning: {warning}.")));
    let deleted = match account.pruned.len() {
        0 => "nothing was deleted".to_owned(),
        count => format!("{count} older snapshots were deleted to make room, after the newest had been read"),
    };
    Failure { message: format!("nothing was saved, and {deleted}: {}", failure.message), ..failure }
}
