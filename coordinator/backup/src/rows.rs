//! The rows of a base and of the log that follows it, as one sequence.

use crate::{
    bolt::Reader,
    error::{Error, Result},
    log::{Lease, Log},
    open::Checked,
    row::Row,
};

/// Shows `visit` a snapshot's rows, and then those that a log adds up to a revision. Returns that log's leases.
pub fn each(
    base: &mut Checked,
    log: Option<(&Log, i64)>,
    mut visit: impl FnMut(Row) -> Result<()>,
) -> Result<Vec<Lease>> {
    let mut reader = Reader::open(&mut base.database)?;
    for bucket in reader.buckets()?.iter().filter(|bucket| bucket.name == b"key") {
        let malformed = || Error::damaged("a record in its bucket `key` cannot be decoded");
        reader.walk(bucket, |key, value| visit(Row::parse(key, value).ok_or_else(malformed)?))?;
    }
    let Some((log, revision)) = log else { return Ok(Vec::new()) };
    log.changes(revision, |change| visit(change.row()))
}
