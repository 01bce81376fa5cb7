//! The Kubernetes Nodes: which member each one has, their labels, annotations and finalizer, and the two address lists.

pub(crate) mod binding;
pub(crate) mod claims;
pub(crate) mod findings;
pub(crate) mod lists;
pub(crate) mod marks;
mod removal_request;
pub(crate) mod resolve;
mod role;

pub(crate) use removal_request::{NodeState, RemovalRequest};
