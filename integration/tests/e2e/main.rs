//! muster's built binaries against real etcd and kube-apiserver.
//! Unless a test says otherwise there are voters a, b and c, each with a Node and an agent, and two coordinators.
//! a leads etcd. The coordinators remove members as readily as flags allow: see `Setup::has_defaults`.

mod additions;
mod addresses;
mod advice;
mod batches;
mod binding;
mod buckets;
mod chart;
mod cleanup;
mod crashes;
mod crashes_in_joins;
mod crashes_in_space;
mod defaults;
mod defrag;
mod distributions;
mod drains;
mod enrolment;
mod harness;
mod holds;
mod identity;
mod kubeconfig;
mod late;
mod leadership;
mod learners;
mod limits;
mod lists;
mod liveness;
mod main_job;
mod modes;
mod monitoring;
mod nospace;
mod outages;
mod plugin;
mod progress;
mod records;
mod reference;
mod removal;
mod requests;
mod rescue;
mod restore;
mod snapshots;
mod structure;
mod tools;
mod upkeep;
mod wrong_cluster;
