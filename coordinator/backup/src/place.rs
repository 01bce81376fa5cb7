//! A DEST or a SOURCE, as it was typed.

use std::{fmt, path::PathBuf, str::FromStr};

use muster_common::{Invalid, text::tidy};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Local(PathBuf),
    Bucket { bucket: String, key: String },
}

impl FromStr for Place {
    type Err = Invalid;

    fn from_str(typed: &str) -> Result<Self, Invalid> {
        // Leave the URL's user part out of errors, because it may be a secret key.
        let invalid = |rule: &'static str| Invalid::new("place", typed.rsplit('@').next().unwrap_or_default(), rule);
        let text = tidy(typed);
        let is_bucket =
            |name: &str| !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._".contains(&c));
        match text.split_once(":/") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("s3") => {
                let rest = rest.strip_prefix('/').unwrap_or_default();
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                let key: Vec<&str> = key.split('/').filter(|part| !part.is_empty()).collect();
                let place = is_bucket(bucket).then(|| Self::Bucket { bucket: bucket.to_owned(), key: key.join("/") });
                place.ok_or_else(|| invalid("write it as s3://BUCKET/PREFIX, with the server in AWS_ENDPOINT_URL"))
            }
            // Reject other URLs, or the snapshot and all its Secrets would land in a local folder named `https:`.
            Some((scheme, _)) if !scheme.contains('/') => {
                Err(invalid("use a path on this machine, or s3://BUCKET/PREFIX"))
            }
            _ if text.is_empty() || text == "-" || text.starts_with('~') => {
                Err(invalid("give a file or a folder by its path"))
            }
            _ => Ok(Self::Local(text.into())),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Bucket { bucket, key } => write!(f, "s3://{bucket}/{key}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_prefix_is_one_place() {
        for typed in ["s3://b/x/y", "S3://b/x/y/", " 's3://b//x/y'\r\n"] {
            assert_eq!(typed.parse::<Place>().unwrap().to_string(), "s3://b/x/y");
        }
    }

    #[test]
    fn what_is_neither_a_path_nor_a_bucket_is_refused_without_its_secret() {
        for typed in
            ["", "-", "~/x", "s3://", "s3:/b", "gs://b/x", "host:/backups", "s3://id:secret@b/x", "s3://host:9000/b"]
        {
            assert!(!typed.parse::<Place>().unwrap_err().to_string().contains("secret"), "{typed}");
        }
    }
}
