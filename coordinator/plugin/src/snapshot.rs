//! `snapshot`.

use std::time::Duration;

use tokio::time::timeout;

use crate::{
    failure::{Exit, Failure, LONG_TIMEOUT, Result},
    flags::{Global, SnapshotCommand},
};

pub mod inspect;
mod record;
mod save;
mod source;
mod take;

pub async fn run(global: &Global, command: SnapshotCommand) -> Result<Exit> {
    let limit: Duration = global.timeout.unwrap_or(LONG_TIMEOUT);
    let late =
        Failure::new(Exit::TimedOut, format!("not finished in {}; raise --timeout", humantime::format_duration(limit)));
    let ended = match command {
        // `save` enforces the timeout itself, because it has an upload to abort afterwards.
        SnapshotCommand::Save(flags) => return save::run(global, &flags, limit, late).await,
        SnapshotCommand::List { place } => timeout(limit, inspect::list(global, &place)).await,
        SnapshotCommand::Verify { place, key } => timeout(limit, inspect::verify(global, &place, &key)).await,
    };
    ended.map_err(|_| late)?
}
