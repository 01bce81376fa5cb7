//! `recover` after two of three hosts are lost, beside the bare `etcdutl snapshot restore` of the same data.
//!
//! There is no kubelet here, so this leaves out the time that one takes to stop and start containers.

use std::{fs, time::Instant};

use muster_lab::{Lab, Output, Setup, flag, process::tool, space::MIB};

use crate::report::{self, figure};

pub async fn run() {
    report::heading("Recovery");
    for (size, mebibytes) in [("A small cluster", 1), ("1 GiB", 1024)] {
        let mut lab = Lab::start(Setup { etcd: "etcd-3.5", ..Setup::default() }).await;
        crate::show_logs_on_panic(lab.path(""));
        let stock = lab.stock(mebibytes * MIB).await;
        let (file, restored) = (lab.path("bench.db"), lab.path("restored"));
        lab.save(&file, &[]).await.ok();
        let began = Instant::now();
        Output::of(tool("etcdutl-3.5").args(["snapshot", "restore"]).arg(&file).arg(flag("data-dir", &restored)))
            .await
            .ok();
        let bare = began.elapsed().as_secs_f64();
        fs::remove_dir_all(restored).unwrap();

        lab.cut_power(&["b", "c"]);
        ["b", "c"].iter().for_each(|node| fs::remove_dir_all(&lab.members[*node].data).unwrap());
        for (source, flags) in [("the member", vec![]), ("a snapshot", vec![flag("snapshot", &file)])] {
            let began = Instant::now();
            lab.recover("a", &flags.iter().map(String::as_str).collect::<Vec<_>>()).await;
            let (api, id) = (began.elapsed().as_secs_f64(), lab.hex("a"));
            lab.settled_when("muster leads", |status| status.members.iter().map(|it| &it.id).eq([&id])).await;
            let leads = began.elapsed().as_secs_f64() - api;
            let ours = format!("{api:.1} s to a serving API, and muster leads {leads:.1} s later");
            figure(&format!("{size}, from {source}"), ours, format!("{bare:.1} s"), String::new());
            lab.has_stock(stock).await;
        }
    }
}
