//! Keeps the recorder from filling a disk that etcd may share. It gives up its oldest data first, and then stops.

use std::{fs, path::Path};

use anyhow::{bail, ensure};
use bytesize::ByteSize;
use muster_backup::{LOG_FOLDER, prune::Spare, room::Disk};
use muster_common::names::ClusterId;

use crate::state::Shared;

/// Recording stops one margin above what must stay free, and starts again at two, so that it does not flap.
const MARGIN: u64 = 16 << 20;

/// How many bytes are lacking.
struct Shortage {
    to_go_on: u64,
    to_start: u64,
    for_a_base: u64,
}

impl Shortage {
    fn of(shared: &Shared) -> anyhow::Result<Self> {
        let (disk, database) = (Disk::of(&shared.settings.folder)?, shared.state.borrow().database_bytes);
        // Go by the room that there would be without the older bases. Otherwise one burst of writes could take the disk
        // below the kubelet's mark, which would then be ignored, and the recorder would keep the node evicting.
        let spare = if disk.is_below_eviction_mark() {
            size_of_backup(&shared.settings.folder).saturating_sub(database)
        } else {
            0
        };
        let reserve = disk.with_more_free(spare).reserve(database, shared.settings.is_on_a_node);
        let lacking = |more: u64| reserve.saturating_add(more).saturating_sub(disk.free);
        let for_a_base = lacking(database.saturating_add(2 * MARGIN));
        Ok(Self { to_go_on: lacking(MARGIN), to_start: lacking(2 * MARGIN), for_a_base })
    }
}

fn size_of_backup(folder: &Path) -> u64 {
    let files = [folder.to_owned(), folder.join(LOG_FOLDER)].into_iter().flat_map(fs::read_dir).flatten().flatten();
    files.flat_map(|file| file.metadata()).filter(fs::Metadata::is_file).map(|file| file.len()).sum()
}

/// Call after each write.
pub fn check_for_log(shared: &Shared) -> anyhow::Result<()> {
    ensure!(Shortage::of(shared)?.to_go_on == 0, "{} is running out of room", shared.settings.folder.display());
    Ok(())
}

pub async fn make_for_log(shared: &Shared, cluster: ClusterId) -> anyhow::Result<()> {
    let Shortage { to_start, for_a_base, .. } = Shortage::of(shared)?;
    if to_start > 0
        && let Some(spare) = Spare::find(&shared.storage, cluster).await?
    {
        // The newest base's own log goes only if a new base can then take its place. The older bases go even if that is
        // not enough, because something else is filling the disk, and etcd needs the room more.
        let of_older_bases = spare.steps_to_free(to_start).filter(|&steps| steps <= spare.older_bases());
        let steps = of_older_bases.or(spare.steps_to_free(for_a_base)).unwrap_or(spare.older_bases());
        give_up(shared, &spare, steps).await?;
    }
    refuse_if_short(shared, Shortage::of(shared)?.to_start)
}

/// Deletes nothing unless that makes enough room. The log can go on without a new base.
pub async fn make_for_base(shared: &Shared, cluster: ClusterId) -> anyhow::Result<()> {
    let lacking = Shortage::of(shared)?.for_a_base;
    if lacking > 0
        && let Some(spare) = Spare::find(&shared.storage, cluster).await?
        && let Some(steps) = spare.steps_to_free(lacking).filter(|&steps| steps <= spare.older_bases())
    {
        return give_up(shared, &spare, steps).await;
    }
    refuse_if_short(shared, lacking)
}

async fn give_up(shared: &Shared, spare: &Spare, steps: usize) -> anyhow::Result<()> {
    for place in spare.give_up(&shared.storage, steps).await? {
        tracing::warn!(place, "the disk is running short, so this base and its log have been deleted");
    }
    if steps > spare.older_bases() {
        tracing::warn!("the disk is running short, so the log has been deleted to make room for a new base");
    }
    Ok(())
}

fn refuse_if_short(shared: &Shared, lacking: u64) -> anyhow::Result<()> {
    if lacking > 0 {
        // Rounded up, so that the message does not change with every write to the disk.
        let (folder, lacking) = (shared.settings.folder.display(), ByteSize(lacking.next_multiple_of(4 * MARGIN)));
        bail!(
            "{folder} needs {lacking} more free, to leave etcd and the kubelet enough. Make room there, or use another disk. \
             Snapshots from before a recovery or a restore are never deleted for you"
        );
    }
    Ok(())
}
