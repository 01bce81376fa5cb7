//! A model of undelete: random families of objects, random strangers in etcd, and a kill after any transaction.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Conflict, Found, Live, Object, Plan, Present, Verdict};
use crate::{Key, Summary};

const ROOT: &str = "/registry/namespaces/shop";
const FOLDERS: [&str; 6] =
    ["secrets", "serviceaccounts", "persistentvolumeclaims", "statefulsets", "jobs", "configmaps"];

fn object(key: &str, value: &Value) -> Object {
    let value = value.to_string().into_bytes();
    Object { summary: Summary::of(Key::of(key), &value), value }
}

fn present(key: &str, value: &Value) -> (String, Present) {
    (key.to_owned(), Present { created: 100, summary: object(key, value).summary })
}

fn found(root: &str, objects: &[(&str, Value)]) -> Found {
    let objects = objects.iter().map(|(key, value)| ((*key).to_owned(), object(key, value))).collect();
    Found { root: root.to_owned(), revision: 10, objects, ..Found::default() }
}

/// Each entry is an object's folder, which earlier object owns it, its size, and whether a stranger has its name.
fn world(entries: &[(usize, Option<usize>, usize, bool)]) -> (Found, Live) {
    let (mut found, mut live) = (found(ROOT, &[(ROOT, json!({"metadata": {"uid": "shop"}}))]), Live::default());
    for (number, &(folder, owner, size, is_taken)) in entries.iter().enumerate() {
        // The names must not give the order away.
        let key = format!("/registry/{}/shop/{}", FOLDERS[folder], number * 7919 % 1009);
        let owners = Value::from_iter(owner.filter(|_| number > 0).map(|it| json!({"uid": (it % number).to_string()})));
        let value =
            json!({"metadata": {"uid": number.to_string(), "ownerReferences": owners}, "data": "x".repeat(size)});
        live.objects.extend(is_taken.then(|| present(&key, &json!({"metadata": {"uid": "stranger"}}))));
        found.objects.insert(key.clone(), object(&key, &value));
    }
    (found, live)
}

/// Sends up to `most` transactions, and judges each as etcd and the controllers would.
fn run(found: &Found, live: &mut Live, mut most: usize) {
    loop {
        let before = live.clone();
        let plan = Plan::new(found, &before);
        let wave = plan.first_wave(|_| true);
        let owner_of = |key: &str| {
            let uid = &found.objects[key].summary.owners.first()?.uid;
            found.objects.iter().find(|(_, other)| other.summary.uid == *uid)
        };
        for batch in wave.iter().take(most) {
            assert!(
                batch.len() <= 128 && batch.iter().map(|key| found.objects[*key].value.len()).sum::<usize>() < 3 << 19
            );
            for &key in batch {
                let summary = found.objects[key].summary.clone();
                assert!(
                    live.objects.insert(key.to_owned(), Present { created: 100, summary }).is_none(),
                    "overwritten"
                );
                assert!(live.objects.contains_key(ROOT), "{key} came before its Namespace");
                let is_owned = owner_of(key)
                    .is_none_or(|(key, it)| live.summary(key).is_some_and(|now| now.uid == it.summary.uid));
                assert!(is_owned, "the garbage collector would take {key}");
                let grandparent = owner_of(key).and_then(|(owner, _)| owner_of(owner));
                let has_been_seen = grandparent.is_none_or(|(key, _)| before.objects.contains_key(key));
                assert!(has_been_seen || key.contains("claims"), "three generations of {key} came at once");
            }
        }
        let is_workload = |key: &&str| key.contains("statefulsets") || key.contains("jobs");
        let owners = BTreeSet::from_iter(found.objects.keys().filter_map(|key| Some(owner_of(key)?.0.as_str())));
        let is_loose = |key: &&str| !is_workload(key) && owner_of(key).is_none() && !owners.contains(key);
        let after_first_workload = wave.iter().flatten().copied().skip_while(|key| !is_workload(key));
        assert_eq!(Vec::from_iter(after_first_workload.filter(is_loose)), [""; 0], "these came after a workload");
        match most.checked_sub(wave.len()) {
            Some(left) if !wave.is_empty() => most = left,
            _ => return,
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_run_that_is_killed_anywhere_is_safe_and_a_second_one_ends_where_one_would_have(
        entries in prop::collection::vec(
            (0..FOLDERS.len(), prop::option::of(0..1000_usize), prop_oneof![30 => Just(0), 1 => Just(400_000)], prop::bool::weighted(0.05)),
            1..130,
        ),
        kill_after in 0..6_usize,
    ) {
        let (found, start) = world(&entries);
        let planned = BTreeSet::from_iter(Plan::new(&found, &start).to_put_back().into_keys().map(str::to_owned));
        let mut live = start.clone();
        run(&found, &mut live, kill_after);
        run(&found, &mut live, usize::MAX);
        let written = BTreeSet::from_iter(live.objects.into_keys().filter(|key| !start.objects.contains_key(key)));
        prop_assert_eq!(&written, &planned);
        prop_assert!(!start.objects.is_empty() || written.len() == found.objects.len());
    }
}

#[test]
fn what_needs_an_object_that_was_not_approved_stays_out_too() {
    let (found, live) = world(&[(3, None, 0, false), (4, Some(0), 0, false), (0, None, 0, false)]);
    let plan = Plan::new(&found, &live);
    assert_eq!(plan.first_wave(|key| !key.contains("statefulsets")).concat(), [ROOT, "/registry/secrets/shop/703"]);
    assert_eq!(plan.first_wave(|key| key != ROOT).len(), 0);
}

#[test]
fn a_volume_goes_back_only_where_nothing_would_wipe_it_or_take_it_from_another_claim() {
    const VOLUME: &str = "/registry/persistentvolumes/v";
    const CLAIM: &str = "/registry/persistentvolumeclaims/shop/c";
    let volume = |policy: &str, claim: &str| {
        let claim = json!({"namespace": "shop", "name": "c", "uid": claim});
        json!({"metadata": {"uid": "v"}, "spec": {"persistentVolumeReclaimPolicy": policy, "claimRef": claim}})
    };
    let claim = json!({"metadata": {"uid": "c"}, "spec": {"volumeName": "v"}});
    let verdict = |key: &str, value: &Value, others: &[(&str, &Value)]| {
        let mut objects = BTreeMap::from_iter(others.iter().map(|(key, value)| present(key, value)));
        objects.extend([present(ROOT, &json!({"metadata": {"uid": "shop"}}))]);
        let (found, live) = (found(key, &[(key, value.clone())]), Live { objects, ..Live::default() });
        Plan::new(&found, &live).items[key].verdict.clone()
    };
    assert_eq!(
        verdict(VOLUME, &volume("Delete", "c"), &[]),
        Verdict::Conflict(Conflict::WouldBeReclaimed(CLAIM.into()))
    );
    assert_eq!(verdict(VOLUME, &volume("Delete", "c"), &[(CLAIM, &claim)]), Verdict::PutBack);
    assert_eq!(verdict(VOLUME, &volume("Retain", "c"), &[]), Verdict::PutBack);
    assert_eq!(verdict(CLAIM, &claim, &[(VOLUME, &volume("Retain", "c"))]), Verdict::PutBack);
    assert_eq!(
        verdict(CLAIM, &claim, &[(VOLUME, &volume("Retain", "other"))]),
        Verdict::Conflict(Conflict::VolumeTaken(VOLUME.into()))
    );
    assert_eq!(verdict(CLAIM, &claim, &[]), Verdict::Conflict(Conflict::NoVolume(VOLUME.into())));
}
