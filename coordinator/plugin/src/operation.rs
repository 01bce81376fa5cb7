//! The steps shared by commands that change etcd: preview the change, ask the person, carry it out, and follow it to
//! its end.

use std::{ops::ControlFlow, time::Duration};

use muster_plan::{Remedy, Subject};
use tokio::time::timeout;

use crate::{
    confirm::confirm,
    failure::{Exit, Failure, Result, TIMEOUT, within},
    flags::Global,
    watch::PATIENCE,
};

pub trait Operation {
    /// How long to follow the operation when there is no `--timeout`.
    const PATIENCE: Duration = PATIENCE;

    /// Shows what would happen. Returns the question to ask, or the exit code if there is nothing to go on with.
    async fn preview(&mut self) -> Result<ControlFlow<Exit, String>>;

    /// Asks for just what the preview showed, follows it to its end, and prints the result.
    async fn carry_out(&mut self) -> Result<Exit>;

    /// What to say if `carry_out` runs out of time.
    fn timed_out(&self) -> Failure;
}

/// `connect` makes the operation. The time that a person takes to answer does not count against `--timeout`.
pub async fn run<O: Operation>(
    global: &Global,
    is_confirmed: bool,
    connect: impl Future<Output = Result<O>>,
) -> Result<Exit> {
    let preview = async {
        let mut operation = connect.await?;
        Ok((operation.preview().await?, operation))
    };
    let (next, mut operation) = within(global.timeout.unwrap_or(TIMEOUT), preview).await?;
    match next {
        ControlFlow::Break(exit) => return Ok(exit),
        ControlFlow::Continue(question) if !is_confirmed => confirm(&question).await?,
        ControlFlow::Continue(_) => {}
    }
    let ended = timeout(global.timeout.unwrap_or(O::PATIENCE), operation.carry_out()).await;
    ended.map_err(|_| operation.timed_out())?
}

pub fn out_of_time(subject: &Subject, is_recorded: bool) -> Failure {
    let message = match is_recorded {
        true => format!("timed out, and the request still stands. {}", Remedy::for_standing_request(subject.clone())),
        false => "timed out, and the request may still stand; see `kubectl muster status`".to_owned(),
    };
    Failure::new(Exit::TimedOut, message)
}
