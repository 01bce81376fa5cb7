//! Which build of muster a program comes from.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    process::{built, isolated},
    repository,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    /// This checkout.
    Current,
    /// The commit that `released.sh` builds.
    Released,
}

impl Build {
    pub fn command(self, program: &str) -> Command {
        match self {
            Self::Current => built(program),
            Self::Released => isolated(&released().join("bin").join(program)),
        }
    }

    /// A file in its source.
    pub fn source(self, path: impl AsRef<Path>) -> PathBuf {
        match self {
            Self::Current => repository().join(path),
            Self::Released => released().join("tree").join(path),
        }
    }
}

fn released() -> PathBuf {
    env::var_os("RELEASED").expect("the release has not been built; run this through make test-upgrade").into()
}
