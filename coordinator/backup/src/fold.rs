//! Folds a log into its base, with no etcd. The result is an ordinary snapshot, compacted at the chosen revision.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Seek, SeekFrom, Write},
    num::NonZeroU128,
    path::Path,
};

use anyhow::Context;
use prost::Message;

use crate::{
    bolt::{Reader, Writer},
    checksum::Trailer,
    database::Contents,
    error::{Error, Result},
    latest::Latest,
    log::{Lease, Log},
    open::{self, Checked},
    room,
    row::Row,
    rows,
};

/// For a lease that had expired, or did not answer, when the recorder asked for its TTL. With no lease in the file its
/// keys would never expire.
const UNKNOWN_TTL: i64 = 60;

type Records = BTreeMap<Vec<u8>, Vec<u8>>;

/// Which of the rows of a base and its log go into the new file.
struct Kept {
    /// One bit for each row.
    rows: Vec<u64>,
    bytes: u64,
    /// The last row stays even if it is a deletion, because etcdutl takes a snapshot's revision from its last row.
    last: u64,
}

/// `file` must be empty, and on the same disk as `scratch`.
pub fn write(mut base: Checked, (log, revision): (&Log, i64), file: File, scratch: &Path) -> Result<Checked> {
    let kept = Kept::find(&mut base, (log, revision), scratch)?;
    // A leaf can be left half empty.
    room::check(scratch, kept.bytes.saturating_mul(2))?;
    let cannot_write =
        |error: io::Error| anyhow::Error::new(error).context(format!("cannot write in {}", scratch.display()));
    let (mut writer, mut buckets) = (Writer::new(&file).map_err(cannot_write)?, small_buckets(&mut base)?);
    // An alarm from the time of the base says nothing about the chosen moment, and would stop every write.
    buckets.entry(b"alarm".into()).or_default().clear();
    let compacted_at = Row { revision, index: 0, is_deletion: false, value: &[] }.key();
    let compaction = [b"finishedCompactRev".to_vec(), b"scheduledCompactRev".to_vec()];
    buckets.entry(b"meta".into()).or_default().extend(compaction.map(|key| (key, compacted_at.clone())));

    // Buckets go in the order of their names, so `key` comes before `lease`.
    while let Some((name, records)) = buckets.pop_first() {
        if name == b"key" {
            let (mut number, mut attached): (u64, BTreeSet<i64>) = Default::default();
            let recorded = rows::each(&mut base, Some((log, revision)), |row| {
                number += 1;
                if kept.has(number) {
                    attached.insert(row.decode()?.lease);
                    writer.put(&row.key(), row.value).map_err(cannot_write)?;
                }
                Ok(())
            })?;
            add_leases(buckets.entry(b"lease".into()).or_default(), &attached, &recorded);
        }
        records.iter().try_for_each(|(key, value)| writer.put(key, value)).map_err(cannot_write)?;
        writer.end_bucket(&name).map_err(cannot_write)?;
    }
    writer.finish().map_err(cannot_write)?;
    seal(file, revision)
}

impl Kept {
    /// Rows are numbered from 1.
    fn find(base: &mut Checked, log: (&Log, i64), scratch: &Path) -> Result<Self> {
        let (mut latest, mut last) = (Latest::new(scratch)?, 0_u64);
        rows::each(base, Some(log), |row| {
            last += 1;
            let size_and_number = NonZeroU128::new((row.value.len() as u128) << 64 | u128::from(last));
            Ok(latest.set(&row.decode()?.key, size_and_number.filter(|_| !row.is_deletion && !row.value.is_empty()))?)
        })?;
        let mut kept = Self { rows: vec![0; last as usize / 64 + 1], bytes: 0, last };
        for part in latest.parts() {
            for entry in part?.into_values() {
                let (size, number) = ((entry.get() >> 64) as u64, entry.get() as u64);
                kept.rows[number as usize / 64] |= 1 << (number % 64);
                kept.bytes += size;
            }
        }
        Ok(kept)
    }

    fn has(&self, number: u64) -> bool {
        number == self.last || self.rows.get(number as usize / 64).is_some_and(|word| word & 1 << (number % 64) != 0)
    }
}

/// Every bucket, with `key` left empty.
fn small_buckets(base: &mut Checked) -> Result<BTreeMap<Vec<u8>, Records>> {
    let (mut reader, mut buckets) = (Reader::open(&mut base.database)?, BTreeMap::<Vec<u8>, Records>::new());
    for bucket in reader.buckets()? {
        let records = buckets.entry(bucket.name.clone()).or_default();
        if bucket.name != b"key" {
            reader.walk(&bucket, |key, value| {
                records.insert(key.to_vec(), value.to_vec());
                Ok(())
            })?;
        }
    }
    Ok(buckets)
}

/// Gives the bucket `lease` a record for each lease that a key is attached to.
fn add_leases(records: &mut Records, attached: &BTreeSet<i64>, recorded: &[Lease]) {
    let ttls: BTreeMap<i64, i64> = recorded.iter().map(|lease| (lease.id, lease.ttl)).collect();
    for &id in attached.iter().filter(|&&id| id != 0) {
        let lease = Lease { id, ttl: ttls.get(&id).copied().unwrap_or(UNKNOWN_TTL) };
        records.entry(id.to_be_bytes().to_vec()).or_insert_with(|| lease.encode_to_vec());
    }
}

/// Appends the hash that etcdutl demands, and reads the file back as any other snapshot is read.
fn seal(mut file: File, revision: i64) -> Result<Checked> {
    let mut trailer = Trailer::new();
    open::each_piece(&file, |piece| trailer.take(piece))?;
    let (hash, sha256) = trailer.make();
    let appended = file.seek(SeekFrom::End(0)).and_then(|_| file.write_all(&hash)).and_then(|()| file.sync_all());
    let size = appended.and_then(|()| file.stream_position()).context("cannot finish the new snapshot")?;
    let contents = Contents::read(&file)?;
    if contents.revision != revision {
        return Err(Error::Refused(format!(
            "its base is at revision {}, which its .json does not say",
            contents.revision
        )));
    }
    Ok(Checked { sha256, contents, has_hash: true, size, scratch_bytes: size, database: Box::new(file) })
}
