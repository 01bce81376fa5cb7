//! Every command line that the release took still means the same, going by what each build's help says.

use std::collections::BTreeSet;

use muster_lab::*;

use crate::{assert_nothing_has_gone, changelog};

/// One line for each thing that a script could depend on, in a program and all its subcommands.
async fn promises(build: Build, program: &str) -> BTreeSet<String> {
    let (mut promises, mut commands) = (BTreeSet::new(), vec![program.to_owned()]);
    while let Some(command) = commands.pop() {
        let mut ask = build.command(program);
        let help = Output::of(ask.env("COLUMNS", "1000").args(command.split(' ').skip(1)).arg("-h")).await.ok();
        for (heading, entries) in help.split("\n\n").filter_map(|section| section.split_once(":\n")) {
            for entry in entries.lines().map(str::trim) {
                let (name, description) = entry.split_once("  ").unwrap_or((entry, ""));
                match heading {
                    "Commands" if name != "help" => commands.push(format!("{command} {name}")),
                    "Commands" | "Exit codes" => {}
                    _ => promises.extend(of_argument(name, description).iter().map(|it| format!("{command} {it}"))),
                }
            }
        }
        promises.insert(command);
    }
    promises
}

/// `spelling` is such as `-o, --output <FORMAT>` or `[NODE]...`.
fn of_argument(spelling: &str, description: &str) -> Vec<String> {
    let (short, long) = spelling.split_once(", ").map_or((None, spelling), |(short, long)| (Some(short), long));
    let note = |kind: &str| Some(description.split_once(&format!("[{kind}: "))?.1.split_once(']')?.0);
    let values = note("possible values").into_iter().flat_map(|values| values.split(", "));
    let mut facts = vec![format!("has the default {:?}", note("default"))];
    facts.extend(short.map(|short| format!("is also {short}")));
    facts.extend(note("env").map(|variable| format!("is also {variable}")));
    facts.extend(values.map(|value| format!("takes {value}")));
    // What takes several values still takes one.
    facts.extend(long.ends_with("...").then(|| "takes several".to_owned()));
    // What is optional can still be given where it was required.
    let name = long.trim_end_matches("...");
    let names = [name.to_owned(), name.replace('[', "<").replace(']', ">")];
    names.iter().flat_map(|name| facts.iter().map(move |fact| format!("{name} {fact}"))).collect()
}

/// A default may change if an upgrade step gives the flag with its old value.
fn is_in_changelog(promise: &str) -> bool {
    let words: Vec<&str> = promise.split(' ').collect();
    let [_, flag, _, "has", "the", "default", value] = words[..] else { return false };
    let old = value.trim_start_matches("Some(\"").trim_end_matches("\")");
    changelog::entries().values().flatten().any(|step| *step == format!("{flag}={old}"))
}

#[tokio::test]
async fn every_subcommand_flag_variable_and_default_is_still_there() {
    for (program, sample) in [
        ("muster-coordinator", r#"--min-voters <N> has the default Some("1")"#),
        ("muster-agent", "--role <ROLE> is also MUSTER_ROLE"),
        ("kubectl-muster", "status --output <FORMAT> takes json"),
    ] {
        let mut released = promises(Build::Released, program).await;
        assert!(released.contains(&format!("{program} {sample}")), "the help was misread: {released:#?}");
        released.retain(|promise| !is_in_changelog(promise));
        assert_nothing_has_gone(&released, &promises(Build::Current, program).await);
    }
}
