//! Stored records. A file in `tests/formats` is never changed: every later version must still read it whole.

use std::{collections::BTreeMap, fs};

use muster_plan::store::{CLUSTER_KEY, Store, encode};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::Value;

fn sample() -> BTreeMap<String, Value> {
    serde_json::from_str(include_str!("../formats/version-1.json")).unwrap()
}

#[test]
fn every_sample_is_read_whole() {
    let files: Vec<_> =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats")).unwrap().flatten().collect();
    assert!(!files.is_empty());
    for file in files {
        let mut sample: BTreeMap<String, Value> = serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap();
        let mut store = Store::default();
        sample.iter().for_each(|(key, value)| store.read_record(key, value.to_string().as_bytes(), 1));
        assert_eq!(store.unreadable, BTreeMap::new());
        // Nothing but the version may differ in what is written back.
        sample.entry(CLUSTER_KEY.to_owned()).and_modify(|cluster| cluster["version"] = 2.into());
        let written =
            encode(&store.records).into_iter().map(|(key, value)| (key, serde_json::from_str(&value).unwrap()));
        assert_eq!(written.collect::<BTreeMap<String, Value>>(), sample);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_record_is_either_read_or_reported(which: prop::sample::Index, at: prop::sample::Index, cut in 0..9_usize, junk: Vec<u8>) {
        let (key, value) = sample().into_iter().nth(which.index(sample().len())).unwrap();
        let mut bytes = value.to_string().into_bytes();
        let at = at.index(bytes.len());
        bytes.splice(at..(at + cut).min(bytes.len()), junk.into_iter().take(cut));
        let mut store = Store::default();
        store.read_record(&key, &bytes, 1);
        prop_assert_eq!(encode(&store.records).len() + store.unreadable.len(), 1);
        prop_assert!(!store.unreadable.values().any(|problem| problem.to_string().contains(char::is_control)));
    }
}
