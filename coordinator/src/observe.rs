//! The first stage: watches, probes and reports become [`Facts`]. Every replica runs it.

mod agents;
mod api;
mod currency;
mod facts;
mod guard;
mod nodes;
mod observer;
mod watched;

pub use agents::{Agent, End};
pub use facts::{Facts, Leadership, Source};
pub use observer::Observer;
