//! Reading other programs' YAML files.

use serde::de::DeserializeOwned;

/// Omits the parser's own message, because that quotes the file, and k3s's file holds the cluster's token.
#[derive(Debug, thiserror::Error)]
#[error("the YAML{} is malformed, or not what belongs in this file", .line.map(|line| format!(" at line {line}")).unwrap_or_default())]
pub struct Malformed {
    line: Option<u64>,
}

/// Reads the first document. As in the Go programs that own these files, the last of two equal keys wins.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<Option<T>, Malformed> {
    let options = serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    let documents = serde_saphyr::from_multiple_with_options(text, options);
    Ok(documents.map_err(|error| Malformed { line: error.location().map(|at| at.line()) })?.into_iter().next())
}
