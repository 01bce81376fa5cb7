//! The command-line conventions of every muster program.

use std::{process, time::Duration};

use clap::{Arg, Command, Parser, error::ErrorKind};

use crate::text::{self, Invalid};

/// Gives each flag its `MUSTER_` environment variable. As in Kubernetes' own programs, a repeated flag's last value wins.
fn with_env(command: Command) -> Command {
    command
        .args_override_self(true)
        .mut_args(|arg: Arg| match arg.get_long() {
            Some(flag) => {
                let name = format!("MUSTER_{}", flag.to_uppercase().replace('-', "_"));
                arg.env(name).hide_env_values(true)
            }
            None => arg,
        })
        .mut_subcommands(with_env)
}

/// Parses the command line, or exits 2 with one line that names the bad flag.
pub fn parse<T: Parser>() -> T {
    let mut command = with_env(T::command());
    let parsed = command.try_get_matches_from_mut(std::env::args_os()).and_then(|found| T::from_arg_matches(&found));
    parsed.unwrap_or_else(|error| {
        if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
            error.exit();
        }
        let full = error.to_string();
        let words: Vec<&str> = full
            .lines()
            .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"))
            .flat_map(str::split_whitespace)
            .collect();
        eprintln!("{} (see --help)", text::excerpt(&words.join(" "), 600));
        process::exit(2)
    })
}

/// Bounded, so that adding one to a clock cannot overflow.
pub fn duration(typed: &str) -> Result<Duration, Invalid> {
    humantime::parse_duration(text::tidy(typed))
        .ok()
        .filter(|duration| *duration <= Duration::from_hours(366 * 24))
        .ok_or_else(|| Invalid::new("duration", typed, "write it as 500ms, 2s or 10m, up to a year"))
}
