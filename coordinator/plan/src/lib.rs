//! muster's decisions about etcd and Nodes, as pure code. Internal: not a stable API.
//!
//! ```text
//! readings ──► belief ──► proposals ──► gate and ledger ──► actions
//! ```
//!
//! [`belief`] turns probes into one view of etcd. Two entry points use that view: [`plan()`] turns it and the Nodes
//! into actions, and [`Request::decide`] takes a person's request. All three are given the time, and none has a clock,
//! a client or a task. `docs/architecture.md` describes the layers, and says where new code goes.
#![doc(hidden)]

pub mod belief;
mod features;
mod gate;
mod model;
mod nodes;
mod plan;
mod report;
mod request;
mod safety;

pub use features::{
    alarms::{compaction, disarming},
    backup,
    certificates::without_members as expired_certificates,
    drains::{check_stop, spare_voters},
    fence,
    health::findings::no_answer,
    removal::check_removal,
    space::{Defrag, sweep},
};
pub use gate::{Accepted, Ledger, unrecorded::Unrecorded};
pub use model::*;
pub use muster_common::time::{Now, Time};
pub use plan::{Plan, plan};
pub use report::{Event, Severity, advice};
pub use request::{Order, Request, Wanted, preview_unrecorded};
