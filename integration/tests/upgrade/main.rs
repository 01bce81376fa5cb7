//! Upgrading from the last release, against real etcd and kube-apiserver. `make test-upgrade` runs these.

mod changelog;
mod chart;
mod flags;
mod forward;
mod metrics;
mod steps;

use std::{collections::BTreeSet, fs};

use muster_lab::Build;

/// Additions are welcome.
#[track_caller]
fn assert_nothing_has_gone(released: &BTreeSet<String>, current: &BTreeSet<String>) {
    let gone: Vec<&String> = released.difference(current).collect();
    assert!(gone.is_empty(), "the release has these, and this build does not: {gone:#?}");
}

/// If cargo took one tree's build for the other's, every test here would pass.
#[test]
fn the_two_builds_are_different_programs() {
    for program in ["muster-coordinator", "muster-agent", "kubectl-muster"] {
        let [released, current] =
            [Build::Released, Build::Current].map(|build| fs::read(build.command(program).get_program()).unwrap());
        assert!(released != current, "{program}");
    }
}
