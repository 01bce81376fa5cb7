//! `recover` and `rejoin`. Internal: not a stable API.
//!
//! [`plan`] decides the next step from the journal and a survey, and does no I/O. [`machine`] makes that survey, and
//! takes the steps that touch the host. Nothing here prints.
#![doc(hidden)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod machine;
pub mod plan;
