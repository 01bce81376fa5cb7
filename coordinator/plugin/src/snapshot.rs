//! `snapshot`.

use std::time::Duration;

use tokio::time::timeout;

use crate::{
    failure::{Exit, Failure, LONG_TIMEOUT, Result},
    flags::{Global, SnapshotCommand},
};

mod inspect;
mod save;
mod source;

pub async fn run(global: &Global, command: SnapshotCommand) -> Result<Exit> {
    let limit: Duration = global.timeout.unwrap_or(LONG_TIMEOUT);
    let work = async {
        match command {
            SnapshotCommand::Save(flags) => save::run(global, &flags).await,
            SnapshotCommand::List { place } => inspect::list(global, &place).await,
            SnapshotCommand::Verify { place, key } => inspect::verify(global, &place, &key).await,
        }
    };
    let late = format!("not finished in {}; raise --timeout", humantime::format_duration(limit));
    timeout(limit, work).await.map_err(|_| Failure::new(Exit::TimedOut, late))?
}
