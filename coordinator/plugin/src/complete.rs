//! Shell completion.

use std::{env, path::Path};

use clap::CommandFactory;

use crate::{failure::Exit, flags::Flags, print};

/// kubectl completes a plugin's arguments by running a program of this name: a link to this one.
const HELPER: &str = "kubectl_complete-muster";
/// Tells kubectl not to complete file names.
const NO_FILES: &str = ":4";

pub fn script(shell: clap_complete::Shell) -> Exit {
    let mut script: Vec<u8> = Vec::new();
    clap_complete::generate(shell, &mut Flags::command(), "kubectl-muster", &mut script);
    print::raw(&String::from_utf8_lossy(&script));
    Exit::Done
}

/// Returns whether this process was run as the helper, and has answered.
pub fn for_kubectl() -> bool {
    let mut words: Vec<String> = env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    if !words.first().is_some_and(|program| Path::new(program).ends_with(HELPER)) {
        return false;
    }
    let typed = if words.len() > 1 { words.pop().unwrap_or_default() } else { String::new() };
    let mut root = Flags::command();
    root.build();
    let command = words.iter().find_map(|word| root.find_subcommand(word)).unwrap_or(&root);
    let flags = command.get_arguments().filter_map(|arg| Some(format!("--{}", arg.get_long()?)));
    let subcommands =
        command.get_subcommands().filter(|it| !it.is_hide_set()).map(|subcommand| subcommand.get_name().to_owned());
    let offers = subcommands.chain(flags.filter(|_| typed.starts_with('-'))).filter(|offer| offer.starts_with(&typed));
    print::raw(&offers.chain([NO_FILES.to_owned()]).collect::<Vec<_>>().join("\n"));
    true
}
