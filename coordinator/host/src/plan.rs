//! What `recover` and `rejoin` do next, as pure code.
//!
//! A run is a loop: survey the host and the other members, ask [`next`] for one step, and take it. A run that is killed
//! loses its [`Run`], and keeps only the [`Journal`] and what is on the host.

mod journal;
pub mod lineage;
mod recover;
mod refusal;
mod rejoin;
mod run;
mod survey;

pub use journal::Journal;
pub use recover::retreat;
pub use refusal::Refusal;
pub use run::{Request, Run, Step};
pub use survey::{Damage, Data, Files, Listed, Program, Survey};

pub fn next(run: &Run, journal: Option<&Journal>, survey: &Survey) -> Result<Step, Refusal> {
    match run.request {
        Request::Rejoin => rejoin::next(run, journal, survey),
        Request::Recover | Request::Restore { .. } => recover::next(run, journal, survey),
    }
}
