//! The reader of etcd's database file, on files that real etcd wrote.
//!
//! `samples/etcd-3.5.db` is a snapshot of etcd 3.5.16 after 60 small keys, one of 9,000 bytes, a lease and a deletion.
//! `samples/restored.db` is what `etcdutl snapshot restore --bump-revision=1000 --mark-compacted` made of it, less the
//! unused pages at its end.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::{hash::Hasher, io::Cursor};

use muster_backup::{Contents, Error};
use proptest::{prelude::*, test_runner::RngSeed};

const SNAPSHOT: &[u8] = include_bytes!("samples/etcd-3.5.db");
const RESTORED: &[u8] = include_bytes!("samples/restored.db");
const PAGE: usize = 4096;
const BRANCH: u8 = 1;

fn damage(file: &[u8]) -> Option<String> {
    match Contents::read(Cursor::new(file)) {
        Ok(_) => None,
        Err(Error::Damaged(why)) => Some(why),
        Err(other) => Some(format!("not called damage: {other}")),
    }
}

fn with(file: &[u8], at: usize, bytes: &[u8]) -> Vec<u8> {
    [&file[..at], bytes, &file[at + bytes.len()..]].concat()
}

/// Where the snapshot's one branch begins: the root of the bucket `key`. To zero a page that is not in use is no damage.
fn branch() -> usize {
    let mut starts = (2..SNAPSHOT.len() / PAGE).map(|number| number * PAGE).filter(|&at| SNAPSHOT[at + 8] == BRANCH);
    starts.find(|&at| damage(&with(SNAPSHOT, at, &[0; PAGE])).is_some_and(|why| why.contains("zeroed"))).unwrap()
}

/// The snapshot with two more pages, the first of which lists one page as free. etcd on Linux stores no such list.
fn with_free_page(free: impl Fn(u64) -> u64) -> Vec<u8> {
    let list = (SNAPSHOT.len() / PAGE) as u64;
    let mut file = [&SNAPSHOT[..list as usize * PAGE], &[0; 2 * PAGE]].concat();
    let page = [list.to_le_bytes(), [0x10, 0, 1, 0, 0, 0, 0, 0], free(list).to_le_bytes()].concat();
    file = with(&file, list as usize * PAGE, &page);
    file = with(&file, 48, &[list.to_le_bytes(), (list + 2).to_le_bytes()].concat());
    let mut checksum = fnv::FnvHasher::default();
    checksum.write(&file[16..72]);
    with(&file, 72, &checksum.finish().to_le_bytes())
}

#[test]
fn the_samples_say_what_etcd_said() {
    let contents = Contents::read(Cursor::new(SNAPSHOT)).unwrap();
    assert_eq!((contents.revision, contents.version.as_deref(), contents.is_empty), (64, Some("3.5.0"), false));
    assert_eq!(Vec::from_iter(contents.peer_urls), ["http://127.0.0.1:23800"]);
    assert_eq!(Contents::read(Cursor::new(RESTORED)).unwrap().revision, 1064);
}

#[test]
fn each_kind_of_damage_is_named() {
    let branch = branch();
    let (child, number_of) =
        (|index: usize| branch + 16 * (index + 1) + 8, |at: usize| ((at / PAGE) as u64).to_le_bytes());
    let first_child = &SNAPSHOT[child(0)..][..8];
    let (last_key, large) =
        [&b"key-60"[..], b"large"].map(|key| SNAPSHOT.windows(key.len()).rposition(|it| it == key).unwrap()).into();
    assert_eq!(damage(&with_free_page(|list| list + 1)), None);
    for (file, why) in [
        (with(SNAPSHOT, child(0), &number_of(branch)), "used twice"),
        (with(SNAPSHOT, child(1), first_child), "used twice"),
        (with(&with(SNAPSHOT, child(0), &SNAPSHOT[child(1)..][..8]), child(1), first_child), "out of order"),
        (with(SNAPSHOT, child(0), &u64::MAX.to_le_bytes()), "past the end"),
        (with(SNAPSHOT, branch, &[0xee]), "overwritten"),
        (with(SNAPSHOT, branch + 16, &[0xff; 4]), "malformed"),
        (with(SNAPSHOT, last_key - 2, &[0]), "cannot be decoded"),
        (with(SNAPSHOT, large + "large".len() + 3, &[1]), "cannot be decoded"),
        (with_free_page(|_| (branch / PAGE) as u64), "used twice"),
        (SNAPSHOT[..SNAPSHOT.len() - 2 * PAGE].to_vec(), "cut short"),
        (with(SNAPSHOT, 0, &[0; 2 * PAGE]), "not a database"),
    ] {
        let found = damage(&file);
        assert!(found.as_ref().is_some_and(|found| found.contains(why)), "{why}: {found:?}");
    }
}

#[test]
fn either_of_the_first_two_pages_is_enough() {
    for at in [0, PAGE] {
        assert_eq!(damage(&with(SNAPSHOT, at, &[0; PAGE])), None);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// The start of a page is where its numbers and offsets are.
    #[test]
    fn any_change_is_read_or_called_damage(page: prop::sample::Index, at in 0..200_usize, bytes: [u8; 2], is_restored: bool) {
        let file = if is_restored { RESTORED } else { SNAPSHOT };
        let found = damage(&with(file, page.index(file.len() / PAGE) * PAGE + at, &bytes)).unwrap_or_default();
        prop_assert!(!found.starts_with("not called") && !found.contains(char::is_control), "{}", found);
    }
}
