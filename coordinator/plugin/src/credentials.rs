//! `credentials`.

use std::{
    fs::{self, DirBuilder, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    time::Duration,
};

use anyhow::Context;
use serde_json::json;

use crate::{
    connect::{self, Enrolment},
    failure::{Exit, Result},
    flags::Global,
    print,
    route::Route,
};

pub async fn write(global: &Global, dir: &Path, account: &str, ttl: Duration) -> Result<Exit> {
    let Enrolment { route, ca, own } = connect::enrolment(global, &[account], ttl).await?;
    let files = [("ca.crt", ca), ("client.crt", own.certificate), ("client.key", own.key)]
        .map(|(name, pem)| (dir.join(name), pem));
    let save = || {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        files.iter().try_for_each(|(path, pem)| replace(path, pem))
    };
    save().with_context(|| format!("cannot write in --out {}", dir.display()))?;

    let [ca, certificate, key] = files.map(|(path, _)| path.to_string_lossy().into_owned());
    let grpcurl = |address: &str| {
        let tls = ["grpcurl", "-cacert", &ca, "-cert", &certificate, "-key", &key, "-servername", "localhost"];
        command(tls.into_iter().chain([address, "muster.v1.Cluster/GetStatus"]))
    };
    let commands = match &route {
        Route::Direct(url) => vec![grpcurl(&url.authority())],
        Route::PortForward { namespace, pod, port, .. } => {
            let kubeconfig = global.kubeconfig.as_ref().map(|path| format!("--kubeconfig={}", path.display()));
            let context = global.context.as_ref().map(|context| format!("--context={context}"));
            let words = ["kubectl", "-n", namespace, "port-forward", pod, &port.to_string()].map(str::to_owned);
            let words: Vec<String> = words.into_iter().chain(kubeconfig).chain(context).collect();
            vec![command(words.iter().map(String::as_str)) + " & sleep 2", grpcurl(&format!("localhost:{port}"))]
        }
    };
    if global.wants_json() {
        print::json(&json!({ "ca": ca, "certificate": certificate, "key": key, "commands": commands }));
    } else {
        print::raw(&print::prose(
            &format!("Wrote ca.crt, client.crt and client.key. To use them:\n$ {}", commands.join("\n$ ")),
            "",
        ));
    }
    Ok(Exit::Done)
}

/// Creates a new file each time, so that an old one's permissions, or a link in its place, cannot expose the key.
fn replace(path: &Path, contents: &str) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?.write_all(contents.as_bytes()),
    }
}

fn command<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    // Only a NUL cannot be quoted, and no argument can hold one.
    shlex::try_join(words).unwrap_or_default()
}
