//! muster's decisions about etcd and Nodes, as pure code. Internal: not a stable API.
//!
//! ```text
//! readings ──► belief ──► proposals ──► gate and ledger ──► actions
//! ```
//!
//! [`belief`] turns probes into one view of etcd, and [`plan()`] turns that view and the Nodes into actions. Both are
//! given the time, and neither has a clock, a client or a task. `docs/architecture.md` has the map and a glossary.
#![doc(hidden)]

mod action;
pub mod advice;
mod api_servers;
mod ask;
mod audit;
pub mod belief;
mod binding;
mod change;
mod cluster;
pub mod command;
mod drains;
mod drift;
mod epoch;
pub mod explain;
pub mod fence;
mod finding;
mod flaws;
mod gate;
pub mod guard;
mod hold;
mod learner;
mod learning;
mod ledger;
mod lists;
mod marks;
mod naming;
mod node;
mod old_cluster;
mod outbox;
mod plan;
mod policy;
mod progress;
mod proposals;
mod quorum;
mod records;
mod role;
mod safety;
mod size;
pub mod snapshot;
mod space;
pub mod store;
mod sweep;
pub mod sweeper;
mod unreadable;
mod view;
mod world;

pub use action::{Action, Expected, Fault, Notice, Outcome, RecordWrite, Unbinding};
pub use change::{Change, Epoch, Kind, NEWCOMER, Past, Subject, Trigger};
pub use cluster::{Alarm, Cluster, Contact, Details, Member, Outage, Sign, Stranger};
pub use finding::{Finding, FindingKind};
pub use hold::{Approval, Hold, Missing, Safety, Unsteady};
pub use learning::Learning;
pub use ledger::Ledger;
pub use muster_common::time::{Now, Time};
pub use node::{CONTROL_PLANE_LABEL, ETCD_LABEL, MASTER_LABEL, Marks, Node, NodeRef};
pub use outbox::Outbox;
pub use plan::{Plan, plan};
pub use policy::{Mode, Policy};
pub use progress::{Pending, Step};
pub use quorum::{Effect, Effects, Quorum};
pub use records::{Records, Saved, Snapshots};
pub use space::{Sizes, Space};
pub use store::Store;
pub use sweep::{Sweep, SweepCall, SweepTrigger};
pub use world::{EnforcePeriod, OtherInstall, World};
