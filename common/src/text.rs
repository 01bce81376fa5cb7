//! Text from outside: tidied on the way in, and kept inert on the way out.

use std::{error::Error, fmt::Write};

/// A value from outside that breaks its rules.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} \"{value}\" is not valid: {rule}")]
pub struct Invalid {
    what: &'static str,
    value: String,
    rule: &'static str,
}

impl Invalid {
    pub fn new(what: &'static str, value: &str, rule: &'static str) -> Self {
        Self { what, value: excerpt(value, 64), rule }
    }
}

/// Strips a byte-order mark, surrounding whitespace and one pair of quotes from a typed value.
pub fn tidy(typed: &str) -> &str {
    let bare = typed.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    ['"', '\''].iter().find_map(|&quote| bare.strip_prefix(quote)?.strip_suffix(quote)).map_or(bare, str::trim)
}

pub fn has_age_key(text: &str) -> bool {
    after_age_prefix(text).is_some()
}

/// Where the first age secret key in a text has its secret part.
fn after_age_prefix(text: &str) -> Option<usize> {
    const PREFIX: &[u8] = b"AGE-SECRET-KEY-";
    let is_start = |bytes: &[u8]| {
        bytes[..PREFIX.len()].eq_ignore_ascii_case(PREFIX) && bytes[PREFIX.len()].is_ascii_alphanumeric()
    };
    text.as_bytes().windows(PREFIX.len() + 1).position(is_start).map(|at| at + PREFIX.len())
}

/// Masks age secret keys. People paste one in place of a file name or a public key, and errors quote what was typed.
fn without_age_keys(mut text: &str) -> String {
    let mut out = String::new();
    while let Some((before, secret)) = after_age_prefix(text).map(|at| text.split_at(at)) {
        out = out + before + "***";
        text = secret.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '-');
    }
    out + text
}

/// Escapes whatever could break a line, drive a terminal or reorder text, and hides secret keys. The escapes are valid JSON.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in without_age_keys(text).chars() {
        if c.is_control() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            let _ = write!(out, "\\u{:04x}", u32::from(c));
        } else {
            out.push(c);
        }
    }
    out
}

/// The first `most` characters, printable.
pub fn excerpt(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => printable(&text[..end]) + "...",
        None => printable(text),
    }
}

/// An error and its causes on one line. Causes that a wrapper has already quoted are left out.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    excerpt(&line, 600)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn tidy_undoes_what_editors_and_people_add() {
        for typed in ["a-1", "a-1\n", "a-1\r\n", "\u{feff}a-1", "  a-1\t", "\"a-1\"\n", "' a-1 '", "a-1\u{a0}"] {
            assert_eq!(tidy(typed), "a-1", "{typed:?}");
        }
        assert_eq!(tidy("\""), "\"");
    }

    #[test]
    fn escapes_cannot_reach_a_terminal() {
        assert_eq!(printable("a\n\x1b[2J\u{202e}é"), "a\\u000a\\u001b[2J\\u202eé");
    }

    #[test]
    fn a_secret_key_is_never_shown() {
        let typed = "a/AGE-SECRET-KEY-1QQ, age-secret-key-pq-1zz: AGE-SECRET-KEY- é";
        assert_eq!(printable(typed), "a/AGE-SECRET-KEY-***, age-secret-key-***: AGE-SECRET-KEY- é");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_excerpt_is_short_and_has_no_control_characters(text: Vec<char>, most in 0usize..40) {
            let excerpt = excerpt(&String::from_iter(text), most);
            prop_assert!(!excerpt.chars().any(char::is_control));
            prop_assert!(excerpt.chars().count() <= most * 6 + 3);
        }
    }
}
