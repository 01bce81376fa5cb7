//! A wall clock that jumps for chosen processes. The machine's own is left alone.

use std::{env, fs, process::Command, time::Duration};

use muster_common::clock::unix_now;
use tempfile::TempDir;

use crate::{Output, Process, process::tool, write};

/// A file's size is the offset in seconds, which takes one system call to read.
const SHIM: &str = r#"
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    struct stat offset;
    int failed = syscall(SYS_clock_gettime, clock, now);
    if (!failed && clock == CLOCK_REALTIME && !stat(getenv("LAB_CLOCK_OFFSET"), &offset))
        now->tv_sec += offset.st_size;
    return failed;
}
"#;

pub struct WallClock(TempDir);

impl WallClock {
    /// It needs `cc`, as Rust's own linking does.
    pub async fn build() -> Self {
        // Beside this program, because the lab's own folder may be mounted `noexec`.
        let dir = tempfile::tempdir_in(env::current_exe().unwrap().parent().unwrap()).unwrap();
        write(dir.path().join("shim.c"), SHIM);
        Output::of(tool("cc").current_dir(&dir).args(["-shared", "-fPIC", "-o", "shim.so", "shim.c"])).await.ok();
        Self(dir)
    }

    pub fn govern<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("LD_PRELOAD", self.0.path().join("shim.so")).env("LAB_CLOCK_OFFSET", self.0.path().join("offset"))
    }

    /// False for a statically linked program, which ignores the shim.
    pub fn governs(&self, process: &Process) -> bool {
        fs::read_to_string(format!("/proc/{}/maps", process.pid().as_raw_nonzero())).unwrap().contains("shim.so")
    }

    /// Puts it this far ahead of the machine's.
    pub async fn set_ahead(&self, by: Duration) {
        write(self.0.path().join("offset"), vec![0; by.as_secs().try_into().unwrap()]);
        let expected = unix_now() + by.as_secs();
        let read = Output::of(self.govern(&mut tool("date")).arg("+%s")).await.ok();
        assert!(read.trim().parse::<u64>().unwrap() >= expected, "the clock did not jump");
    }
}
