//! The planner's specification, and three ways of holding it to that.
#![allow(clippy::unwrap_used, clippy::panic, reason = "all of this is test code")]

mod belief;
mod fixtures;
mod formats;
mod identity;
mod model;
mod properties;
mod quorum;
mod rescue;
mod scenarios;
mod sim;
mod transcripts;
