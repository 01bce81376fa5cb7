//! Child processes that cannot outlive their owner.

use std::{
    env,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, set_parent_process_death_signal, waitid};

use crate::{eventually, until};

/// One of muster's own programs, from the build that this one belongs to, or else from the folder `LAB_PROGRAMS`.
pub fn built(name: &str) -> Command {
    if let Some(installed) = env::var_os("LAB_PROGRAMS") {
        return isolated(&Path::new(&installed).join(name));
    }
    let own = env::current_exe().unwrap();
    let found = own.ancestors().skip(1).take(2).map(|dir| dir.join(name)).find(|path| path.is_file());
    isolated(&found.unwrap_or_else(|| panic!("{name} has not been built; run this through make")))
}

pub fn tool(name: &str) -> Command {
    isolated(&which(name))
}

pub fn which(name: &str) -> PathBuf {
    let found = env::split_paths(&env::var_os("PATH").unwrap()).map(|dir| dir.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not on PATH; run this through make, which fetches it"))
}

/// Without the user's kubeconfig, proxies or settings, which could aim it at a real cluster.
pub fn isolated(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", env::var_os("PATH").unwrap()).env("KUBECONFIG", "/dev/null").stdin(Stdio::null());
    // etcd 3.4 refuses to start there without it.
    command.envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")));
    // SAFETY: prctl is a plain system call, and so is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command
}

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Its output is added to the end of `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).unwrap();
        // A group of its own, so that Ctrl-C reaches only the owner, which then cleans up in order.
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).process_group(0).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")), log }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn pause(&self) {
        kill_process(self.pid(), Signal::STOP).unwrap();
        // Until the signal is handled, its other threads can still answer.
        let stops = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.pid()), stops).unwrap();
    }

    pub fn resume(&self) {
        kill_process(self.pid(), Signal::CONT).unwrap();
    }

    pub fn terminate(&self) {
        kill_process(self.pid(), Signal::TERM).unwrap();
    }

    /// Returns all that it said.
    pub fn kill(mut self) -> String {
        let _ = self.child.kill();
        self.child.wait().unwrap();
        self.log()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Neither paused nor dead.
    pub fn is_awake(&self) -> bool {
        let stat = fs::read_to_string(self.proc("stat")).unwrap_or_default();
        stat.rsplit_once(") ").is_some_and(|(_, state)| !state.starts_with(['T', 'Z']))
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        let status = eventually("the process exits", async || self.child.try_wait().unwrap()).await;
        if status.code().is_none() {
            println!("{} ended with {status}", self.log.display());
        }
        status.code()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub async fn logs(&self, text: &str) {
        until(&format!("{} has `{text}`", self.log.display()), async || self.log().contains(text)).await;
    }

    pub fn show_log(&self, last: usize) {
        show_log(&self.log, last);
    }

    /// A field of `/proc/PID/status`, such as `VmRSS`, in KiB.
    pub fn memory(&self, field: &str) -> u64 {
        self.memory_if_alive(field).unwrap()
    }

    pub fn memory_if_alive(&self, field: &str) -> Option<u64> {
        let status = fs::read_to_string(self.proc("status")).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
        line.split_whitespace().next()?.parse().ok()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(self.proc("fd")).unwrap().count()
    }

    pub fn cpu_time(&self) -> Duration {
        let threads = fs::read_dir(self.proc("task")).unwrap().flatten();
        let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        Duration::from_nanos(stats.map(|stat| stat.split(' ').next().unwrap().parse::<u64>().unwrap()).sum())
    }

    fn proc(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.child.id())
    }
}

pub fn show_log(path: &Path, last: usize) {
    let log = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let lines: Vec<&str> = log.lines().collect();
    eprintln!("--- {}", path.file_name().unwrap().display());
    lines[lines.len().saturating_sub(last)..].iter().for_each(|line| eprintln!("{line:.400}"));
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Output {
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs a command to its end, without holding up the other tasks.
    pub async fn of(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let output = tokio::task::spawn_blocking(|| child.wait_with_output()).await.unwrap().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "wrong exit code:\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// It succeeded, with nothing that reads like an error.
    #[track_caller]
    pub fn is_quiet(self) {
        let said = [self.stdout.as_str(), &self.stderr].concat().to_lowercase();
        assert!(!["warn", "error", "fail"].iter().any(|word| said.replace("muster-warn", "").contains(word)), "{said}");
        self.exits(0);
    }

    /// On either stream, wherever the lines were wrapped.
    pub fn has_said(&self, text: &str) -> bool {
        let words: Vec<&str> = self.stdout.split_whitespace().chain(self.stderr.split_whitespace()).collect();
        words.join(" ").contains(text)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.has_said(text), "`{text}` is not in:\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}
