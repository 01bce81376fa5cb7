//! Cuts a member off from its peers without root, by relaying their traffic. Clients still reach it.

use std::{collections::BTreeMap, net::SocketAddr};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{etcd::Member, eventually};

/// The members that are cut off: each one's ID and peer port.
type Isolated = BTreeMap<u64, SocketAddr>;

#[derive(Clone, Default)]
pub struct Partition(watch::Sender<Isolated>);

impl Partition {
    pub fn isolate(&self, member: &Member) {
        self.0.send_modify(|isolated| _ = isolated.insert(member.id, member.peer_listen));
    }

    pub fn heal(&self, member: &Member) {
        self.0.send_modify(|isolated| _ = isolated.remove(&member.id));
    }

    pub(crate) fn has_isolated(&self, member: &Member) -> bool {
        self.0.borrow().contains_key(&member.id)
    }

    pub(crate) async fn relay(&self, listen: SocketAddr, to: SocketAddr) -> AbortOnDropHandle<()> {
        let listener = eventually("the last relay lets go", async || TcpListener::bind(listen).await.ok()).await;
        let isolated = self.0.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut connections: JoinSet<Option<()>> = JoinSet::new();
            while let Ok((tcp, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(connection(tcp, to, isolated.subscribe()));
            }
        }))
    }
}

async fn connection(mut near: TcpStream, to: SocketAddr, mut isolated: watch::Receiver<Isolated>) -> Option<()> {
    // Every peer dials from 127.0.0.1, so only the request says which one this is.
    let mut head = [0; 2048];
    let length = near.read(&mut head).await.ok()?;
    let text = String::from_utf8_lossy(&head[..length]);
    let from = text.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("X-Server-From: ")?, 16).ok());
    let relay = async {
        let mut far = TcpStream::connect(to).await.ok()?;
        near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
        far.write_all(&head[..length]).await.ok()?;
        copy_bidirectional(&mut near, &mut far).await.ok().map(drop)
    };
    let is_cut = |isolated: &Isolated| isolated.iter().any(|(&id, &peer)| peer == to || from == Some(id));
    tokio::select! {
        biased;
        () = async { drop(isolated.wait_for(is_cut).await) } => None,
        relayed = relay => relayed,
    }
}
