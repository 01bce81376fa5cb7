//! muster's built binaries against real etcd and kube-apiserver.
//! Unless a test says otherwise there are voters a, b and c, each with a Node and an agent, and two coordinators.
//! a leads etcd.

mod binding;
mod chart;
mod crashes;
mod enrolment;
mod harness;
mod holds;
mod identity;
mod leadership;
mod limits;
mod lists;
mod main_job;
mod modes;
mod monitoring;
mod outages;
mod plugin;
mod records;
mod reference;
mod removal;
mod restore;
mod tools;
