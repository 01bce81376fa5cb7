//! The reader of etcd's write-ahead log, on a file that real etcd wrote.
//!
//! `samples/etcd-3.5.wal` is from etcd 3.5.16, killed after a learner was added and three keys were put, the last of
//! 2,000 bytes. Most of the zeros at its end are left out.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::fs;

use muster_backup::{Error, wal::Log};
use proptest::{prelude::*, test_runner::RngSeed};

const LOG: &[u8] = include_bytes!("samples/etcd-3.5.wal");

fn read(file: &[u8], is_last: bool) -> Result<Log, Error> {
    let mut log = Log::default();
    log.take_file(file, is_last).map(|()| log)
}

fn with(at: usize, bytes: &[u8]) -> Vec<u8> {
    [&LOG[..at], bytes, &LOG[at + bytes.len()..]].concat()
}

fn place_of(text: &[u8]) -> usize {
    LOG.windows(text.len()).position(|window| window == text).unwrap()
}

#[test]
fn the_last_acknowledged_write_is_kept_though_it_is_not_marked_as_committed() {
    // The record that says so follows the entry.
    let file = &LOG[..place_of(b"xxxx") + 2040];
    let log = read(file, true).unwrap();
    assert_eq!(log.last_kept_index(), log.committed_index + 1);
    assert!(log.is_ahead_of(log.committed_index) && !log.is_ahead_of(log.last_kept_index()));
    assert_eq!(log.members.values().last().unwrap().1, ["http://127.0.0.1:1"]);

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("0-0.wal"), file).unwrap();
    log.commit_all_in(folder.path()).unwrap();
    let after = Log::read(folder.path()).unwrap();
    assert_eq!((after.committed_index, after.owner, after.damage), (log.last_kept_index(), log.owner, None));
}

#[test]
fn a_torn_end_is_left_out_and_any_other_bad_record_is_damage() {
    let (whole, sector) = (read(LOG, true).unwrap().last_kept_index(), place_of(b"xxxx").next_multiple_of(512));
    for torn in [with(sector, &[0; 512]), LOG[..sector].to_vec()] {
        assert_eq!(read(&torn, true).unwrap().last_kept_index(), whole - 1);
        assert!(matches!(read(&torn, false), Err(Error::Damaged(_))));
    }
    for damaged in [with(sector, b"y"), with(place_of(b"first"), b"F"), with(0, &[0x7f; 8])] {
        assert!(matches!(read(&damaged, true), Err(Error::Damaged(_))));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_change_is_read_or_called_damage(at in 0..LOG.len() - 2, bytes: [u8; 2]) {
        prop_assert!(matches!(read(&with(at, &bytes), true), Ok(_) | Err(Error::Damaged(_))));
    }
}
