//! The change log's format, on a recording that version 1 made of real etcd.
//!
//! `samples/recording` is from etcd 3.5.16. After the base at revision 2, which has `before`, these were recorded: 3 puts
//! `a`; 4 puts `b` and `c` in one transaction; 5 puts `leased` with a lease of 600 s; and 6 deletes `a`. The recorder was
//! stopped after revision 4, and killed after revision 6.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_backup::{
    At, Backup, Choice, Error, KeyValue, Result, Storage,
    log::{Frames, Record},
};
use proptest::{prelude::*, test_runner::RngSeed};
use prost::Message;

fn sample() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/recording")
}

fn log_files() -> Vec<Vec<u8>> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(sample().join("log")).unwrap().map(|file| file.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().map(|path| fs::read(path).unwrap()).collect()
}

fn records(file: &[u8], may_be_torn: bool) -> Result<Vec<Record>> {
    let (mut frames, mut records) = (Frames::new(file, may_be_torn), Vec::new());
    while let Some(frame) = frames.read()? {
        records.extend(Record::all_in(&frame.records(None)?).collect::<Result<Vec<_>>>()?);
    }
    Ok(records)
}

#[tokio::test]
async fn version_1_is_read_whole_and_folds_to_each_of_its_revisions() {
    let (storage, scratch) = (Storage::Folder(sample()), tempfile::tempdir().unwrap());
    let backup = Backup::read(&storage).await.unwrap();
    let [span] = <[_; 1]>::try_from(backup.recorded_spans()).unwrap();
    let (log, mut changes) = (backup.log(&span, At::Revision(6), None, scratch.path()).await.unwrap(), Vec::new());
    let leases = log.changes(6, |change| {
        let key = String::from_utf8(KeyValue::decode(change.key_value.as_slice()).unwrap().key).unwrap();
        changes.push(format!("{} {}{key}", change.revision, if change.is_deletion { "-" } else { "" }));
        Ok(())
    });
    assert_eq!(leases.unwrap().iter().map(|lease| lease.ttl).collect::<Vec<_>>(), [600]);
    assert_eq!(changes, ["3 a", "4 b", "4 c", "5 leased", "6 -a"]);

    for revision in 2..=6 {
        let choice = Choice::find((&storage, None), Some(At::Revision(revision)), None, scratch.path()).await.unwrap();
        let base = muster_backup::check((&storage, &choice.base), None, scratch.path(), Arc::new(|_| {})).await;
        let folded = choice.replay.unwrap().onto(base.unwrap(), None, scratch.path()).await.unwrap();
        assert_eq!((folded.contents.revision, folded.contents.last_record), (revision, revision));
    }
}

#[test]
fn an_open_file_that_is_cut_anywhere_gives_its_first_records_and_a_later_version_is_refused() {
    for file in log_files() {
        let whole = records(&file, false).unwrap();
        assert!(!whole.is_empty());
        for end in 0..file.len() {
            for after in [&[][..], &[0; 100]] {
                assert!(whole.starts_with(&records(&[&file[..end], after].concat(), true).unwrap()), "{end}");
            }
        }
        let later = [b"muster-log 2", &file[12..]].concat();
        assert!(matches!(records(&later, true), Err(Error::Usage(_))));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_change_to_a_closed_file_is_refused(at: prop::sample::Index, flipped in 1..=u8::MAX) {
        let mut file = log_files().remove(0);
        *at.get_mut(&mut file) ^= flipped;
        prop_assert!(matches!(records(&file, false), Err(Error::Damaged(_) | Error::Usage(_))));
    }
}
