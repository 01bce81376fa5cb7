//! A real S3 server, SeaweedFS, with one bucket.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    path::Path,
};

use serde_json::json;
use tokio::sync::{Mutex, MutexGuard};

use crate::{Output, Process, flag, process::tool, until, write};

pub const BUCKET: &str = "snapshots";
const PORT: u16 = 18_333;

/// SeaweedFS names sockets in /tmp after its ports and not its address, so two servers at once would call each other.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

pub struct Bucket {
    pub server: Process,
    pub address: SocketAddr,
    _turn: MutexGuard<'static, ()>,
}

/// Whose keys to use.
#[derive(Clone, Copy)]
pub enum User {
    Writer,
    Reader,
}

impl User {
    fn keys(self) -> (&'static str, &'static str) {
        match self {
            Self::Writer => ("writer", "the-writers-secret"),
            Self::Reader => ("reader", "the-readers-secret"),
        }
    }
}

impl Bucket {
    pub async fn start(address: IpAddr, folder: &Path) -> Self {
        let turn = ONE_AT_A_TIME.lock().await;
        let identity = |user: User, actions: &[&str]| {
            let (id, secret) = user.keys();
            json!({"name": id, "credentials": [{"accessKey": id, "secretKey": secret}], "actions": actions})
        };
        let identities = [identity(User::Writer, &["Admin"]), identity(User::Reader, &["Read", "List"])];
        let config = write(folder.join("s3.json"), json!({"identities": identities}).to_string());
        fs::create_dir_all(folder.join("data")).unwrap();
        let mut weed = tool("weed");
        weed.current_dir(folder).args(["-logtostderr=true", "server", "-s3", "-master.telemetry=false"]);
        weed.args([
            "-master.volumeSizeLimitMB=256",
            "-volume.max=32",
            "-volume.minFreeSpace=0",
            "-master.raftHashicorp",
        ]);
        weed.args(["-master.port=19333", "-volume.port=18080", "-filer.port=18888", "-s3.port.iceberg=0"]);
        weed.args([format!("-ip={address}"), format!("-ip.bind={address}"), format!("-s3.port={PORT}")]);
        weed.args([flag("dir", folder.join("data")), flag("s3.config", config)]);
        weed.args([
            flag("filer.localSocket", folder.join("filer.sock")),
            flag("s3.localSocket", folder.join("s3.sock")),
        ]);
        let bucket = Self {
            server: Process::spawn(&mut weed, folder.join("weed.log")),
            address: SocketAddr::new(address, PORT),
            _turn: turn,
        };
        until("the bucket takes an object", async || {
            bucket.curl(&["-XPUT"], "").await;
            bucket.curl(&["-XPUT", "-dx"], "/ready").await.code == 0
        })
        .await;
        bucket
    }

    /// All of them, so that no client looks for keys elsewhere.
    pub fn variables(&self, user: User) -> [(&'static str, String); 3] {
        let (id, secret) = user.keys();
        [
            ("AWS_ENDPOINT_URL", format!("http://{}", self.address)),
            ("AWS_ACCESS_KEY_ID", id.to_owned()),
            ("AWS_SECRET_ACCESS_KEY", secret.to_owned()),
        ]
    }

    /// A signed request from a client that is not muster's. `path` follows the bucket's name.
    pub async fn curl(&self, flags: &[&str], path: &str) -> Output {
        let (id, secret) = User::Writer.keys();
        let mut curl = tool("curl");
        curl.args(["--silent", "--fail", "--max-time", "20", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "--user", &format!("{id}:{secret}")]);
        Output::of(curl.args(flags).arg(format!("http://{}/{BUCKET}{path}", self.address))).await
    }
}
