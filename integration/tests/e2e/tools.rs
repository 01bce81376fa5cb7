//! The last resort of `tools.sh`, the makers' own downloads, against a local server that stands in for them.

use std::{fs, os::unix::fs::PermissionsExt};

use muster_lab::{
    process::{isolated, tool},
    *,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

#[tokio::test]
async fn a_download_is_used_only_if_it_matches_its_checksum() {
    let dir = scratch();
    let program = write(dir.path().join("release/etcd"), "#!/bin/sh\necho etcd Version: 3.5.21\n");
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let sum = async |script: &str| {
        Output::of(tool("sh").current_dir(dir.path()).args(["-c", script])).await.ok()[..64].to_owned()
    };
    let (plain_sum, archive_sum) =
        (sum("sha256sum release/etcd").await, sum("tar -czf archive release && sha256sum archive").await);
    let (plain, archive) = (fs::read(program).unwrap(), fs::read(dir.path().join("archive")).unwrap());

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mirror = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            let (mut tcp, mut request) = (BufReader::new(tcp), String::new());
            while tcp.read_line(&mut request).await.unwrap() > 2 {}
            let listed =
                |arch: &str| format!("{:064}  etcd-darwin.zip\n{archive_sum}  etcd-v3.5.21-linux-{arch}.tar.gz\n", 0);
            let body = match request.split(' ').nth(1).unwrap().rsplit('/').next().unwrap() {
                "SHA256SUMS" => (listed("amd64") + &listed("arm64")).into_bytes(),
                "kubectl.sha256" | "kubelet.sha256" => plain_sum.clone().into_bytes(),
                "kubectl" => plain.clone(),
                _ => archive.clone(),
            };
            tcp.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &body[..]].concat()).await.unwrap();
        }
    });

    let fetch = async |name: &str| {
        let mut script = isolated(&repository().join("integration/tools.sh"));
        Output::of(
            script.env("TOOLS_CACHE", dir.path()).env("TOOLS_FROM", "release").env("TOOLS_MIRROR", &mirror).arg(name),
        )
        .await
    };
    for name in ["etcd-3.5", "kubectl"] {
        fetch(name).await.exits(0).says("downloading");
        Output::of(&mut isolated(&dir.path().join("bin").join(name))).await.exits(0).says("3.5.21");
    }
    for name in ["kubelet", "protoc", "grpcurl"] {
        fetch(name).await.exits(1).says("does not match its checksum");
        assert!(!dir.path().join("bin").join(name).exists());
    }
}

#[tokio::test]
async fn a_protoc_without_its_includes_is_passed_over() {
    let dir = scratch();
    // With this flag it looks nowhere else.
    let blind =
        format!("#!/bin/sh\nexec {} --descriptor_set_in=/dev/null \"$@\"\n", process::which("protoc").display());
    fs::set_permissions(write(dir.path().join("path/protoc"), blind), fs::Permissions::from_mode(0o755)).unwrap();
    let mut script = isolated(&repository().join("integration/tools.sh"));
    script.env("TOOLS_CACHE", dir.path()).env("TOOLS_FROM", "path").arg("protoc");
    let path = std::env::var("PATH").unwrap();
    Output::of(script.env("PATH", format!("{}:{path}", dir.path().join("path").display())))
        .await
        .exits(1)
        .says("libprotobuf-dev");
    Output::of(script.env("PATH", path)).await.exits(0);
}
