//! How a Go program such as etcd is started, and what its settings then are.

use std::{collections::BTreeMap, path::Path};

const SHELLS: [&str; 4] = ["sh", "bash", "ash", "dash"];
/// Bounds an expansion, in bytes. Variables that each repeat the previous one could otherwise fill the memory.
const LONGEST: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct Launch {
    words: Vec<String>,
    variables: BTreeMap<String, String>,
    /// Whether the command is a shell script (`sh -c ...`) that starts the program.
    pub is_scripted: bool,
}

/// A setting that depends on something unknown until the Pod runs. The error omits the value, which may be secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("--{0} is known only when the Pod runs")]
pub struct Unknowable(String);

impl Launch {
    pub fn new(words: Vec<String>, mut variables: BTreeMap<String, String>) -> Self {
        let is_shell = SHELLS.iter().any(|shell| is_program(&words, shell));
        let is_dash_c = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
        let Some([script, rest @ ..]) =
            words.iter().position(is_dash_c).filter(|_| is_shell).map(|at| &words[at + 1..])
        else {
            return Self { words, variables, is_scripted: false };
        };
        let mut words: Vec<String> = Vec::new();
        for word in shlex::split(script).unwrap_or_default() {
            let word = expand_in_shell(word.trim_end_matches(';'), &variables);
            match word.split_once('=').filter(|(name, _)| name.chars().all(is_in_name)) {
                Some((name, value)) => drop(variables.insert(name.to_owned(), value.to_owned())),
                None => words.push(word),
            }
        }
        Self { words: [&words[..], rest].concat(), variables, is_scripted: true }
    }

    /// Whether the command is `program` itself. A wrapper or script could add settings that we cannot see.
    pub fn starts_directly(&self, program: &str) -> bool {
        !self.is_scripted && is_program(&self.words, program)
    }

    /// Whether the setting is present at all. Use this for switches, which need no value.
    pub fn has(&self, flag: &str) -> bool {
        self.words.iter().any(|word| after_flag(word, flag).is_some()) || self.variable(flag).is_some()
    }

    /// A setting's value, as etcd reads it: from the command line, or else from the environment.
    pub fn setting(&self, flag: &str) -> Result<Option<String>, Unknowable> {
        let words: Vec<&str> = self.words.iter().map(String::as_str).collect();
        match flag_value(&words, flag).or(self.variable(flag)) {
            Some(value) if value.contains(['$', '`']) => Err(Unknowable(flag.to_owned())),
            value => Ok(value.map(str::to_owned)),
        }
    }

    /// The flag's environment variable. etcd treats an empty variable as unset.
    fn variable(&self, flag: &str) -> Option<&str> {
        self.variables.get(&variable_for(flag)).map(String::as_str).filter(|value| !value.is_empty())
    }
}

/// Expands variables as the kubelet does: `$(NAME)` is replaced if that variable exists, and `$$` becomes `$`.
pub fn expand(text: &str, variables: &BTreeMap<String, String>) -> String {
    replace_dollars(text, |rest| match rest.strip_prefix('$') {
        Some(rest) => Some(("$", rest)),
        None => {
            let (name, rest) = rest.strip_prefix('(')?.split_once(')')?;
            Some((variables.get(name)?, rest))
        }
    })
}

fn expand_in_shell(word: &str, variables: &BTreeMap<String, String>) -> String {
    replace_dollars(word, |rest| {
        let (name, rest) = match rest.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?,
            None => rest.split_at(rest.find(|c| !is_in_name(c)).unwrap_or(rest.len())),
        };
        Some((variables.get(name)?, rest))
    })
}

/// `resolve` maps the text after a `$` to its value and the remaining text. If it returns `None`, the `$` stays.
fn replace_dollars<'a>(mut text: &'a str, resolve: impl Fn(&'a str) -> Option<(&'a str, &'a str)>) -> String {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$').filter(|_| expanded.len() < LONGEST) {
        let (value, rest) = resolve(after).filter(|(value, _)| value.len() < LONGEST).unwrap_or(("$", after));
        expanded.extend([before, value]);
        text = rest;
    }
    expanded + text
}

fn is_program(words: &[String], name: &str) -> bool {
    words.first().is_some_and(|program| Path::new(program).ends_with(name))
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// A flag's value, as Go parses it: one dash or two, `=` or a space, and the last occurrence wins.
fn flag_value<'a>(words: &[&'a str], flag: &str) -> Option<&'a str> {
    words.iter().enumerate().rev().find_map(|(at, word)| match after_flag(word, flag)? {
        "" => words.get(at + 1).map(|next| next.trim()),
        rest => rest.strip_prefix('='),
    })
}

/// If `word` is this flag, returns what follows the flag's name: either "" or `=` and the value.
pub fn after_flag<'a>(word: &'a str, flag: &str) -> Option<&'a str> {
    let rest = word.trim().strip_prefix('-')?.trim_start_matches('-').strip_prefix(flag)?;
    (rest.is_empty() || rest.starts_with('=')).then_some(rest)
}

/// The environment variable that etcd reads for a flag.
pub fn variable_for(flag: &str) -> String {
    format!("ETCD_{}", flag.to_ascii_uppercase().replace('-', "_"))
}
