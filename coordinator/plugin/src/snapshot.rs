//! `snapshot`.

use std::time::Duration;

use tokio::time::timeout;

use crate::{
    failure::{Exit, Failure, LONG_TIMEOUT, Result},
    flags::{Global, SnapshotCommand},
};

pub mod export;
pub mod inspect;
mod notice;
mod record;
mod save;
mod source;
mod take;
mod verify;

pub async fn run(global: &Global, command: SnapshotCommand) -> Result<Exit> {
    let limit: Duration = global.timeout.unwrap_or(LONG_TIMEOUT);
    let late =
        Failure::new(Exit::TimedOut, format!("not finished in {}; raise --timeout", humantime::format_duration(limit)));
    let ended = match command {
        // `save` enforces the timeout itself, because it has an upload to abort afterwards.
        SnapshotCommand::Save(flags) => return save::run(global, &flags, limit, late).await,
        SnapshotCommand::Record(flags) => return record::run(global, &flags).await,
        SnapshotCommand::Export(flags) => timeout(limit, export::run(global, &flags)).await,
        SnapshotCommand::List { place } => timeout(limit, inspect::list(global, &place)).await,
        SnapshotCommand::Verify { place, key } => timeout(limit, verify::run(global, &place, &key)).await,
    };
    ended.map_err(|_| late)?
}
