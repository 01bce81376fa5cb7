//! The continuous backup in a bucket, and a recovery from an encrypted one onto a host that has lost its PKI.

use std::{fs, path::Path, process::Command};

use http::{Method, StatusCode};
use muster_lab::{
    bucket::{BUCKET, Bucket, User},
    gateway::{Gateway, Treatment},
    process::built,
    recording::{export_command, listed, log_files},
    snapshots::{age_key, files},
    *,
};
use serde_json::Value;

const SECRET: &str = "the-secret-that-must-not-leave";

struct Site {
    lab: Lab,
    bucket: Bucket,
    place: String,
    recipient: String,
}

impl Site {
    async fn start() -> Self {
        let mut lab = Lab::bare(Setup::default()).await;
        lab.api_server = None;
        let (bucket, recipient) = (Bucket::start(lab.ip("s3"), &lab.path("s3")).await, age_key(&lab.path("age.key")));
        Self { lab, bucket, place: format!("s3://{BUCKET}/lab"), recipient }
    }

    fn command(&self, node: &str, flags: &[&str]) -> Command {
        let mut command = self.lab.record_command(node, &self.lab.path(format!("backup-{node}")), flags);
        command.args([format!("--copy-to={}", self.place), format!("--encrypt-to={}", self.recipient)]);
        command.envs(self.bucket.variables(User::Writer));
        command
    }

    fn record(&self, node: &str, flags: &[&str]) -> Process {
        Process::spawn(&mut self.command(node, flags), self.lab.path(format!("recorder-{node}.log")))
    }

    async fn run(&self, command: &mut Command) -> Output {
        Output::of(command.envs(self.bucket.variables(User::Reader))).await
    }

    async fn listed(&self) -> Value {
        self.run(built("kubectl-muster").args(["snapshot", "list", "-o=json", &self.place])).await.exits(0).json()
    }

    /// Writes the key, waits until the bucket has that, and demands that an export from there has it.
    async fn carries(&self, value: &str) {
        self.lab.put("key", value).await;
        let revision = self.lab.revision().await;
        let has_it = |span: &Value| span["toRevision"].as_i64() >= Some(revision);
        until("the bucket has it", async || self.listed().await["spans"].as_array().unwrap().iter().any(has_it)).await;
        let identity = flag("identity", self.lab.path("age.key"));
        self.run(&mut export_command(&self.place, &self.lab.path("exported.db"), &[&identity])).await.ok();
        assert_eq!(
            self.lab.open_export().await.client.get("key", None).await.unwrap().kvs()[0].value(),
            value.as_bytes()
        );
    }

    /// The names of the objects.
    async fn objects(&self) -> Vec<String> {
        let listing = self.bucket.curl(&[], "").await.ok();
        listing.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap().to_owned()).collect()
    }
}

#[tokio::test]
async fn one_recorder_uploads_encrypted_and_another_takes_over_and_a_bucket_that_hangs_delays_nothing() {
    let site = Site::start().await;
    site.lab.put("before", SECRET).await;
    let first = site.record("a", &[]);
    site.carries(SECRET).await;
    let standby = site.record("b", &["--schedule=@every 8s", "--keep=2"]);
    site.lab.recorded(&site.lab.path("backup-b")).await;

    site.bucket.server.pause();
    site.lab.put("key", "while it hangs").await;
    site.lab.recorded(&site.lab.path("backup-a")).await;
    site.bucket.server.resume();
    site.carries("after it hung").await;

    drop(first);
    site.carries("after the takeover").await;
    let identity = flag("identity", site.lab.path("age.key"));
    let is_pruned = async || {
        let bases = site.listed().await["snapshots"].as_array().unwrap().clone();
        bases.len() == 2 && bases[0]["timeline"] == bases[1]["timeline"] && bases[0]["proof"] == "passed"
    };
    until("the first recorder's base is pruned", is_pruned).await;
    drop(standby);
    let verify = async |flags: &[&str]| {
        site.run(built("kubectl-muster").args(["snapshot", "verify", &site.place]).args(flags)).await
    };
    verify(&[]).await.exits(2).says("--identity");
    verify(&[&identity]).await.exits(0).says("The log is whole");
    let objects = site.objects().await;
    assert!(objects.iter().any(|name| name.ends_with(".log")) && objects.iter().any(|name| name.ends_with(".db.age")));
    for name in objects.iter().filter(|name| !name.ends_with('/')) {
        let body = site.bucket.curl(&[], &format!("/{name}")).await.stdout;
        assert!(!body.contains(SECRET), "{name}");
    }
}

#[tokio::test]
async fn a_closed_file_replaces_its_pieces_and_keys_that_may_only_write_are_enough() {
    let mut site = Site::start().await;
    let mut recorder = site.record("a", &[]);
    site.carries("one").await;
    site.carries("two").await;
    let pieces: Vec<String> = site.objects().await.into_iter().filter(|name| name.ends_with(".log")).collect();
    assert!(pieces.len() > 1, "{pieces:?}");
    // A member's restart ends the watch, and closes the file.
    site.lab.restart_member("a").await;
    until("the pieces have gone", async || site.objects().await.iter().all(|name| !pieces.contains(name))).await;
    site.carries("three").await;
    recorder.terminate();
    recorder.exit_code().await;
    let closed = log_files(&site.lab.path("backup-a")).pop().unwrap().file_name().unwrap().to_str().unwrap().to_owned();
    assert!(site.objects().await.contains(&format!("lab/log/{closed}")), "a stop uploads the last changes");

    // As a bucket with Object Lock does, it also refuses an upload that has no checksum.
    let gateway = Gateway::start(site.bucket.address, |request| match request.method {
        Method::PUT if !request.headers.contains_key("x-amz-checksum-sha256") => {
            Treatment::Refuse(StatusCode::BAD_REQUEST)
        }
        Method::PUT | Method::POST => Treatment::Pass,
        _ => Treatment::Refuse(StatusCode::FORBIDDEN),
    });
    let (gateway, mut command) = (gateway.await, site.command("b", &[]));
    let blind = Process::spawn(command.env("AWS_ENDPOINT_URL", &gateway.endpoint), site.lab.path("blind.log"));
    blind.logs("the bucket has the base").await;
    site.carries("four").await;
}

#[tokio::test]
async fn a_host_with_no_data_and_no_pki_goes_back_to_a_recorded_moment_and_nothing_is_overwritten() {
    let mut lab = Lab::start(Setup::default()).await;
    let (root, folder) = (lab.furnish("a", &[]), lab.path("backup"));
    let (pki, encryption) = (root.join("etc/kubernetes/pki"), root.join("logs/encryption.yaml"));
    let names =
        ["ca.crt", "ca.key", "sa.key", "sa.pub", "etcd/ca.crt", "etcd/server.crt", "etcd/server.key", "oidc.crt"];
    names.iter().for_each(|name| drop(write(pki.join(name), format!("{SECRET} {name}\r\n"))));
    write(&encryption, "the first key");
    let manifest = fs::read_to_string(lab.manifest("a", "kube-apiserver")).unwrap();
    write(
        lab.manifest("a", "kube-apiserver"),
        manifest.replace("\"--etcd", "\"--encryption-provider-config=/logs/encryption.yaml\",\"--etcd"),
    );
    let encrypt = format!("--encrypt-to={}", age_key(&lab.path("age.key")));
    let recorder = lab.record("a", &folder, &[&encrypt]);
    lab.recorded(&folder).await;
    lab.kubectl(&["create", "configmap", "wanted", &format!("--from-literal=a={SECRET}")]).await.ok();
    let wanted = lab.revision().await;
    lab.kubectl(&["delete", "configmap", "wanted"]).await.ok();
    lab.recorded(&folder).await;
    let is_keys = |file: &Path| file.extension().is_some_and(|end| end == "age");
    until("the keys are stored", async || files(&folder.join("log")).iter().any(|file| is_keys(file))).await;
    drop(recorder);
    assert_eq!(listed(&folder).await["snapshots"][0]["encrypted"], true);
    for file in files(&folder).into_iter().chain(files(&folder.join("log"))).filter(|file| file.is_file()) {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains(SECRET), "{file:?}");
    }

    lab.cut_power(&["a", "b", "c"]);
    fs::remove_dir_all(lab.members["a"].data.join("member")).unwrap();
    fs::remove_file(&encryption).unwrap();
    fs::remove_dir_all(&pki).unwrap();
    let (source, identity, at) =
        (flag("snapshot", &folder), flag("identity", lab.path("age.key")), format!("--at={wanted}"));
    let dry_run = ["recover", "--dry-run", &source, &identity, &at];
    lab.on_host("a", &dry_run).await.exits(0).says("/etc/kubernetes/pki/ca.key").says("/logs/encryption.yaml");
    lab.on_host("a", &["recover", "--yes", &source, &at]).await.exits(2).says("--identity");
    assert!(!pki.exists() && lab.manifest("a", "etcd").exists());

    // A host with a control plane and no manifest of etcd, as kubespray leaves, is no blank machine.
    let away = lab.path("etcd.yaml");
    fs::rename(lab.manifest("a", "etcd"), &away).unwrap();
    Output::of(&mut lab.host_command("a", &["recover", "--yes", &source, &identity])).await.exits(4);
    assert!(!pki.exists() && lab.manifest("a", "kube-apiserver").exists());
    fs::rename(away, lab.manifest("a", "etcd")).unwrap();

    // Beside another CA, a key from the backup would not match its certificate.
    write(pki.join("ca.crt"), "from kubeadm init");
    assert!(!lab.on_host("a", &dry_run).await.exits(0).says("is not the one in the backup").stdout.contains("ca.key"));

    // This is also what a run that was killed after its first file leaves.
    write(pki.join("ca.crt"), format!("{SECRET} ca.crt\r\n"));
    write(pki.join("oidc.crt"), "newer");
    lab.on_host_until("a", &["recover", "--yes", &source, &identity, &at], "finding etcdutl").await;
    assert!(!lab.manifest("a", "etcd").exists(), "with its certificates back, etcd must not start empty");
    lab.follow_manifests("a").await;
    lab.recover("a", &[&source, &identity, &at]).await;
    lab.kubectl(&["get", "configmap", "wanted", "-o=yaml"]).await.exits(0).says(SECRET);
    for name in names {
        let expected = if name == "oidc.crt" { "newer".to_owned() } else { format!("{SECRET} {name}\r\n") };
        assert_eq!(fs::read_to_string(pki.join(name)).unwrap(), expected);
    }
    assert_eq!(fs::read_to_string(encryption).unwrap(), "the first key");
}
