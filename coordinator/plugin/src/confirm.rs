//! Asking the person at the terminal.

use std::io::{IsTerminal, Write, stderr, stdin};

use muster_common::text::printable;
use tokio::task::spawn_blocking;

use crate::failure::{Exit, Failure, Result};

pub async fn confirm(question: &str) -> Result<()> {
    if !stdin().is_terminal() {
        return Err(Failure::new(Exit::Usage, "there is no terminal to confirm at; give --yes"));
    }
    let _ = write!(stderr(), "\n{} [y/N] ", printable(question));
    // Read on another thread, or the coordinator's pings would go unanswered while a person thinks.
    let answer = spawn_blocking(|| stdin().lines().next()?.ok()).await.ok().flatten().unwrap_or_default();
    let is_yes = ["y", "yes"].contains(&answer.trim().to_ascii_lowercase().as_str());
    if is_yes { Ok(()) } else { Err(Failure::new(Exit::Refused, "not confirmed; nothing was asked for")) }
}
