//! What a save deletes, and how much of its disk it leaves.

use std::{fs, path::Path};

use muster_lab::{
    snapshots::{contents, files, in_script, offline, place},
    space::MIB,
    *,
};
use serde_json::{Value, json};

/// Takes a snapshot's sidecar through an edit, and renames both files to match.
fn rewrite(snapshot: &Path, edit: impl FnOnce(&mut Value)) -> std::path::PathBuf {
    let beside = snapshot.with_extension("db.json");
    let mut sidecar: Value = serde_json::from_slice(&fs::read(&beside).unwrap()).unwrap();
    let stamp = |sidecar: &Value| sidecar["time"].as_str().unwrap().replace(['-', ':'], "");
    let old = stamp(&sidecar);
    edit(&mut sidecar);
    let renamed = std::path::PathBuf::from(snapshot.to_str().unwrap().replace(&old, &stamp(&sidecar)));
    fs::rename(snapshot, &renamed).unwrap();
    fs::remove_file(beside).unwrap();
    write(renamed.with_extension("db.json"), sidecar.to_string());
    renamed
}

async fn save_directly(lab: &Lab, folder: &Path, keep: &str) -> Output {
    lab.directly("a", &["snapshot", "save", folder.to_str().unwrap(), keep, "-o=json"]).await.exits(0)
}

#[tokio::test]
async fn a_cluster_that_is_built_again_with_the_same_etcd_id_spares_its_predecessors_snapshots() {
    let mut lab = Lab::bare(Setup::voters(&["a"])).await;
    let folder = lab.path("backups/");
    let older = save_directly(&lab, &folder, "--keep=8").await.json();
    // As the last release wrote it.
    rewrite(&place(&older), |sidecar| {
        sidecar
            .as_object_mut()
            .unwrap()
            .retain(|field, _| !["kubernetesUid", "contentsChecked"].contains(&field.as_str()));
    });
    lab.put("later", "").await;
    let last = save_directly(&lab, &folder, "--keep=8").await.json();
    let uid = lab.kubectl(&["get", "namespace", "kube-system", "-o=jsonpath={.metadata.uid}"]).await.ok();
    assert_eq!(last["kubernetesUid"], uid);
    let theirs = contents(&folder);

    lab.api_server = None;
    lab.wipe_member("a").await;
    // It is the lab's cluster from now on.
    lab.members.get_mut("a").unwrap().is_wiped = false;
    let empty = save_directly(&lab, &folder, "--keep=1").await.says("is empty").json();
    assert_eq!((&empty["clusterId"], &empty["pruned"]), (&last["clusterId"], &json!([])));
    offline(&["list"], &folder).await.says("empty");

    lab.start_api("a").await;
    for _ in 0..last["revision"].as_i64().unwrap() {
        lab.put("ahead", "").await;
    }
    assert_eq!(save_directly(&lab, &folder, "--keep=1").await.json()["pruned"], json!([empty["place"]]));
    let now = contents(&folder);
    assert!(theirs.iter().all(|file| now.contains(file)));
}

#[tokio::test]
async fn snapshots_from_a_clock_that_was_ahead_go_in_their_turn() {
    let lab = Lab::start(Setup::voters(&["a"])).await;
    let folder = lab.path("backups/");
    let save = async |keep: &str| {
        lab.put("moved", "").await;
        lab.save(&folder, &[keep, "-o=json"]).await.exits(0).json()
    };
    let early = rewrite(&place(&save("--keep=8").await), |sidecar| sidecar["time"] = json!("2099-01-01T00:00:00Z"));
    let later = save("--keep=8").await;
    assert_eq!(offline(&["verify", "-o=json"], &folder).await.json()["place"], later["place"]);
    assert_eq!(save("--keep=2").await.get("pruned"), Some(&json!([early])));
}

#[tokio::test]
async fn a_save_leaves_room_for_etcd_and_a_lower_keep_makes_room_without_risking_the_last_good_one() {
    let lab = Lab::start(Setup::voters(&["a"])).await;
    let (kept, small) = (lab.path("kept/"), lab.path("small/"));
    fs::create_dir(&small).unwrap();
    lab.stock(8 * MIB).await;
    let mut saved: Vec<Value> = Vec::new();
    for _ in 0..3 {
        lab.put("moved", "").await;
        saved.push(lab.save(&kept, &["-o=json"]).await.exits(0).json());
    }
    // Beside those three it holds another and a half, and what etcd needs. It exists only for the one command.
    let bytes = saved[2]["sizeBytes"].as_u64().unwrap() * 9 / 2 + 256 * MIB;
    let save = async |keep: &str| {
        let (kept, small) = (kept.display(), small.display());
        let script = format!(
            r#"mount -t tmpfs -o size={bytes} tmpfs {small} && mv {kept}* {small} && "$@"; code=$?; mv {small}* {kept} && exit $code"#
        );
        let command = lab.save_command(small.to_string(), &[keep]);
        Output::of(&mut in_script(&["unshare", "--map-root-user", "--mount", "sh"], &script, &command)).await
    };
    let before = contents(&kept);
    save("--keep=8").await.exits(1).says("nothing was deleted").says("--keep 2");
    assert!(contents(&kept) == before);

    let (newest, whole) = (place(&saved[2]), fs::read(place(&saved[2])).unwrap());
    fs::write(&newest, [&whole[..9000], &[!whole[9000]], &whole[9001..]].concat()).unwrap();
    assert!(!save("--keep=2").await.exits(1).says("nothing was deleted").stderr.contains("--keep"));
    assert_eq!(files(&kept).len(), 6);

    fs::write(&newest, whole).unwrap();
    save("--keep=2").await.exits(0).says("Pruned");
    assert!(files(&kept).len() == 4 && newest.exists());
}
