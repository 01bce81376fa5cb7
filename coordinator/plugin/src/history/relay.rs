//! The end that runs in a recorder's Pod. It reads a request from each line, and writes `+` and an answer, or `-` and a
//! failure.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, time::Duration};

use anyhow::Context;
use clap::Parser;
use muster_backup::Place;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, stdin, stdout},
    time::timeout,
};

use super::{
    etcd::Etcd,
    worker::{Backup, LONGEST_LINE, PROTOCOL, Worker, json},
};
use crate::{
    failure::{Exit, Failure, Result},
    flags::{Command, Flags, Record, SnapshotCommand},
};

/// A laptop can vanish without closing its connection. This is also how long a person has to confirm.
const LONGEST_SILENCE: Duration = Duration::from_hours(1);
/// Its reading gives way to etcd, which is on the same machine.
const NICENESS: i32 = 10;

pub async fn run(protocol: u32) -> Result<Exit> {
    if protocol != PROTOCOL {
        return Err(Failure::new(Exit::Usage, format!("use the plugin of release {}", env!("CARGO_PKG_VERSION"))));
    }
    let _ = rustix::process::nice(NICENESS);
    let (mut worker, mut requests, mut answers) = (like_the_recorder()?, BufReader::new(stdin()), stdout());
    loop {
        let (mut line, mut bounded) = (String::new(), (&mut requests).take(LONGEST_LINE));
        let Ok(read) = timeout(LONGEST_SILENCE, bounded.read_line(&mut line)).await else {
            // A read of stdin cannot be cancelled, and returning would wait for it.
            std::process::exit(Exit::TimedOut as i32);
        };
        if read.context("cannot read a request")? == 0 {
            return Ok(Exit::Done);
        }
        // The parser's message is left out, because it could quote a Secret.
        let request = serde_json::from_str(&line).ok().context("a request is malformed")?;
        let (sign, answer) = match worker.answer(request).await {
            Ok(answer) => ("+", answer),
            Err(failure) => ("-", json(failure)?),
        };
        for part in [sign, &answer, "\n"] {
            answers.write_all(part.as_bytes()).await.context("cannot answer")?;
        }
        answers.flush().await.context("cannot answer")?;
    }
}

/// The recorder is the container's first process, and its flags say where the folder and etcd are.
fn like_the_recorder() -> Result<Worker> {
    let line = fs::read("/proc/1/cmdline").context("cannot read the recorder's flags")?;
    let words = line.strip_suffix(b"\0").unwrap_or(&line).split(|&byte| byte == 0).map(OsStr::from_bytes);
    if let Ok(Flags { command: Command::Snapshot { command: SnapshotCommand::Record(record) }, .. }) =
        Flags::try_parse_from(words)
        && let Record { place: Place::Local(folder), etcd_endpoints: endpoints, tls, host_root, .. } = *record
    {
        // The folder is the only place in the Pod that can be written to.
        let backup = Backup { place: Place::Local(folder.clone()), identity: None, scratch: folder };
        return Ok(Worker { backup, etcd: Etcd { endpoints, tls, host_root, client: None } });
    }
    Err(Failure::new(Exit::Usage, "this runs only in a recorder's container"))
}
