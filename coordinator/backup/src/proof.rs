//! The proof of a log: its base plus its changes must give the next base, key by key.

use std::{num::NonZeroU128, path::Path};

use muster_common::text::excerpt;

use crate::{
    error::{Error, Result},
    latest::{self, Latest},
    log::Log,
    open::Checked,
    row::KeyValue,
    rows,
};

/// Compares each key's value, revisions, version and lease. A difference is an [`Error::Refused`].
pub fn check(base: &mut Checked, log: &Log, next: &mut Checked, scratch: &Path) -> Result<()> {
    let log = Some((log, next.contents.revision));
    let (mut count, mut example): (usize, Option<u128>) = (0, None);
    for (folded, saved) in keys(base, log, scratch)?.parts().zip(keys(next, None, scratch)?.parts()) {
        let (folded, saved) = (folded?, saved?);
        let changed = saved.iter().filter(|(key, entry)| folded.get(key) != Some(entry)).map(|(key, _)| key);
        for &key in changed.chain(folded.keys().filter(|key| !saved.contains_key(key))) {
            (count, example) = (count + 1, example.or(Some(key)));
        }
    }
    let Some(example) = example else { return Ok(()) };
    // Only hashes were kept, so look for the key's name again.
    let mut name: Vec<u8> = Vec::new();
    for (snapshot, log) in [(base, log), (next, None)] {
        rows::each(snapshot, log, |row| {
            let key = row.decode()?.key;
            if latest::hash(&[&key]) == example {
                name = key;
            }
            Ok(())
        })?;
    }
    let name = excerpt(&String::from_utf8_lossy(&name), 200);
    Err(Error::Refused(format!(
        "the earlier base and the log do not add up to it. Keys that differ: {count}, such as {name}"
    )))
}

fn keys(snapshot: &mut Checked, log: Option<(&Log, i64)>, scratch: &Path) -> Result<Latest> {
    let mut latest = Latest::new(scratch)?;
    rows::each(snapshot, log, |row| {
        let KeyValue { key, create_revision, mod_revision, version, value, lease } = row.decode()?;
        let numbers = [create_revision, mod_revision, version, lease].map(i64::to_le_bytes);
        let entry = NonZeroU128::MIN | latest::hash(&[numbers.as_flattened(), &value]);
        Ok(latest.set(&key, Some(entry).filter(|_| !row.is_deletion && !row.value.is_empty()))?)
    })?;
    Ok(latest)
}
