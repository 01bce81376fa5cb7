//! Finds the object that is meant in a backup, and the moment just before its deletion began.

use std::collections::BTreeMap;

use muster_backup::{At, Error, Period, Result, Stretch, Trust, Write, Writes};

use crate::{
    key::Key,
    selection::{Matcher, Selection},
    source::Source,
    stored,
};

pub struct Cut {
    pub key: String,
    /// Every object is taken as it was at this revision, so that they fit together.
    pub revision: i64,
    /// When the deletion began, if that is in the log.
    pub deleted_at: Option<u64>,
    /// Whether the backup has the deletion. If not, the object was still there at `revision`.
    pub is_before_deletion: bool,
    /// Whether its key is in use again at the end of the backup.
    pub is_in_use_again: bool,
}

/// One key's story so far.
#[derive(Default)]
struct Life {
    is_alive: bool,
    is_unreadable: bool,
    /// The revision and the time at which its last deletion began.
    deletion: Option<(i64, Option<u64>)>,
}

/// Looks in the newest stretch first, and in an earlier one only if the object had already gone.
pub async fn find(source: &Source, selection: &Selection, at: Option<At>) -> Result<(Cut, Stretch, Writes)> {
    let (mut matcher, mut until) = (Matcher::new(selection), at);
    for stretch in source.stretches(Period { since: None, until }).await? {
        let mut writes = source.open(&stretch, Trust::Hashes).await?;
        let last = until.take().map_or(Ok(writes.last.revision), |at| writes.revision_at(at))?;
        let mut lives: BTreeMap<String, Life> = BTreeMap::new();
        let read = writes.each(|write| match Key::parse(write.key) {
            Some(key) if write.revision <= last && matcher.see(key, write)? => {
                lives.entry(key.in_etcd()).or_default().take(write)
            }
            _ => Ok(()),
        });
        read.map_err(|error| source.blame(&stretch, error))?;
        let folder = matcher.folder().ok().flatten();
        let is_usable = |life: &Life| life.is_alive || life.deletion.is_some();
        let found =
            lives.into_iter().find(|(key, life)| Some(Key::of(key).folder) == folder.as_deref() && is_usable(life));
        let Some((key, life)) = found else { continue };
        if stretch.has_failed_proof {
            return Err(Error::Refused(format!(
                "this part of the backup has failed its proof, so an object in it may be wrong. Use another host's copy. To \
                 use this one all the same, give --from {}",
                source.locate(&stretch)
            )));
        }
        return Ok((life.cut(key, last, at.is_some())?, stretch, writes));
    }
    Err(matcher.not_found(&matcher.folder()?.unwrap_or_default()))
}

impl Life {
    fn take(&mut self, write: &Write) -> Result<()> {
        let metadata = stored::metadata(&write.decode()?.value);
        if !write.is_deletion {
            self.is_unreadable = metadata.is_none();
        }
        let is_alive = !write.is_deletion && !metadata.is_some_and(|metadata| metadata.is_terminating());
        if std::mem::replace(&mut self.is_alive, is_alive) && !is_alive {
            self.deletion = Some((write.revision, write.time));
        }
        Ok(())
    }

    /// With `--at`, an object that was alive then is taken as it was then.
    fn cut(self, key: String, last: i64, is_asked_for: bool) -> Result<Cut> {
        let Some((began, deleted_at)) = self.deletion.filter(|_| !(is_asked_for && self.is_alive)) else {
            return Ok(Cut {
                key,
                revision: last,
                deleted_at: None,
                is_before_deletion: false,
                is_in_use_again: false,
            });
        };
        // Its last version is the terminating one, and by then its contents had gone.
        if self.is_unreadable && Key::of(&key).is_container() {
            return Err(Error::Refused(format!(
                "the API has encrypted {0}, so muster cannot see when its deletion began. Give --at a moment before that. \
                 `history {0}` lists its versions",
                Key::of(&key)
            )));
        }
        Ok(Cut { key, revision: began - 1, deleted_at, is_before_deletion: true, is_in_use_again: self.is_alive })
    }
}
