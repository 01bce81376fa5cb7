//! Whether `recover` or `rejoin` may go ahead on a host, from what each etcd in its reach says of itself.
//!
//! Belief follows one cluster. Here there may be several, such as a recovered one and the old members that have come
//! back, so each endpoint is taken on its own.

mod recover;
mod rejoin;
mod survey;

pub use recover::{Origin, Unrecoverable, check_recovery, revision_bump};
pub use rejoin::{Unjoinable, cluster_to_join};
pub use survey::{Seen, Sight, Survey};
