//! The planner's specification, and three ways of holding it to that.
#![allow(clippy::unwrap_used, clippy::panic, reason = "all of this is test code")]

mod belief;
mod fence;
mod fixtures;
mod formats;
mod gate;
mod identity;
mod model;
mod properties;
mod quorum;
mod scenarios;
mod sim;
mod transcripts;
mod unrecorded;
