//! What the coordinator and the plugin both know of Kubernetes. Internal: not a stable API.
#![doc(hidden)]

pub mod ca;
mod call;
mod config;
pub mod guard;
pub mod lease;
pub mod node;

pub use call::{DEADLINE, Error, call};
pub use config::{config, config_as_kubectl};

/// Selects the coordinators' Pods.
pub const COORDINATORS: &str = "app.kubernetes.io/name=muster,app.kubernetes.io/component=coordinator";
