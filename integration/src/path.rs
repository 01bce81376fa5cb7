//! muster's own network path to each member and to the API, as a TCP relay that a test can spoil.
//! Peers, kube-apiserver and the lab go direct, so the member serves them all the while.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Lab, etcd::PROXY_OFFSET, eventually};

/// The host of the path to kube-apiserver.
pub const API: &str = "api";
const RELAY_OFFSET: u16 = 2_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Connections are closed, and new ones refused.
    Refuse,
    /// Nothing comes back, not even an error, and connections are closed when it ends. New ones still open:
    /// dropping their first packet would take root.
    BlackHole,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Flow {
    #[default]
    Open,
    Stalled,
    Cut(Cut),
}

#[derive(Clone, Copy, Debug, Default)]
struct State {
    flow: Flow,
    round_trip: Duration,
}

struct Relay {
    state: watch::Sender<State>,
    _task: AbortOnDropHandle<()>,
}

/// By host. A path outlasts the members at its end.
#[derive(Default)]
pub struct Paths(Mutex<BTreeMap<String, Relay>>);

impl Paths {
    pub fn cut(&self, host: &str, cut: Cut) {
        self.change(host, |state| state.flow = Flow::Cut(cut));
    }

    /// Holds every byte back, and loses none.
    pub fn stall(&self, host: &str) {
        self.change(host, |state| state.flow = Flow::Stalled);
    }

    /// A new connection pays one round trip more, for TCP's handshake.
    pub fn delay(&self, host: &str, round_trip: Duration) {
        self.change(host, |state| state.round_trip = round_trip);
    }

    /// Ends a cut or a stall, and leaves the delay.
    pub fn reopen(&self, host: &str) {
        self.change(host, |state| state.flow = Flow::Open);
    }

    /// Ends the delay too.
    pub fn heal(&self, host: &str) {
        self.change(host, |state| *state = State::default());
    }

    fn change(&self, host: &str, change: impl FnOnce(&mut State)) {
        let relays = self.0.lock();
        relays.get(host).unwrap_or_else(|| panic!("{host} has no path; set `relayed`")).state.send_modify(change);
    }
}

impl Lab {
    /// The port that muster dials for a real one: the relay's, else the proxy's, else the same.
    pub(crate) fn dialled_port(&self, port: u16) -> u16 {
        if self.setup.relayed { port + RELAY_OFFSET } else { self.port_behind_relay(port) }
    }

    fn port_behind_relay(&self, port: u16) -> u16 {
        if self.setup.proxied { port + PROXY_OFFSET } else { port }
    }

    /// Does nothing unless the setup asks for paths and this host has none yet.
    pub(crate) async fn lay_path(&self, host: &str, port: u16) {
        if !self.setup.relayed || self.paths.0.lock().contains_key(host) {
            return;
        }
        let listener = TcpListener::bind(self.address(host, self.dialled_port(port))).await.unwrap();
        let (state, watched) = watch::channel(State::default());
        let task = tokio::spawn(relay(listener, self.address(host, self.port_behind_relay(port)), watched));
        self.paths.0.lock().insert(host.to_owned(), Relay { state, _task: AbortOnDropHandle::new(task) });
    }
}

async fn relay(mut listener: TcpListener, to: SocketAddr, state: watch::Receiver<State>) {
    let (address, refusing) = (listener.local_addr().unwrap(), Flow::Cut(Cut::Refuse));
    let mut connections: JoinSet<()> = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            () = flows(&state, |flow| flow == refusing) => {
                drop(listener);
                flows(&state, |flow| flow != refusing).await;
                listener = eventually("the path reopens", move || TcpListener::bind(address).map(Result::ok)).await;
            }
            accepted = listener.accept() => {
                while connections.try_join_next().is_some() {}
                connections.spawn(connection(accepted.unwrap().0, to, state.clone()));
            }
        }
    }
}

async fn connection(mut near: TcpStream, to: SocketAddr, state: watch::Receiver<State>) {
    let carry_both = async {
        let handshake = state.borrow().round_trip;
        sleep(handshake).await;
        flows(&state, |flow| flow == Flow::Open).await;
        let mut far = TcpStream::connect(to).await.ok()?;
        near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
        let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
        tokio::select! {
            ended = carry(from_near, to_far, &state) => ended,
            ended = carry(from_far, to_near, &state) => ended,
        }
    };
    tokio::select! {
        biased;
        () = flows(&state, |flow| matches!(flow, Flow::Cut(_))) => {}
        _ = carry_both => {}
    }
    // Closing would tell the caller something.
    flows(&state, |flow| flow != Flow::Cut(Cut::BlackHole)).await;
}

/// One direction, until it ends. Reading goes on while earlier bytes wait, so a delay does not limit the rate.
async fn carry(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, state: &watch::Receiver<State>) -> Option<()> {
    let (send, mut under_way) = mpsc::channel::<(Instant, Vec<u8>)>(1024);
    let read = async {
        let mut buffer = vec![0; 32 << 10];
        loop {
            // The end travels as an empty piece, behind the rest.
            let length = from.read(&mut buffer).await.unwrap_or(0);
            let due = Instant::now() + state.borrow().round_trip / 2;
            if send.send((due, buffer[..length].to_vec())).await.is_err() || length == 0 {
                return std::future::pending().await;
            }
        }
    };
    let write = async {
        loop {
            let (due, bytes) = under_way.recv().await?;
            // Even a timer that is already due can cost a millisecond.
            if due > Instant::now() {
                sleep_until(due).await;
            }
            flows(state, |flow| flow == Flow::Open).await;
            if bytes.is_empty() {
                return Some(());
            }
            to.write_all(&bytes).await.ok()?;
        }
    };
    tokio::select! {
        ended = read => ended,
        ended = write => ended,
    }
}

async fn flows(state: &watch::Receiver<State>, wanted: impl Fn(Flow) -> bool) {
    if state.clone().wait_for(|state| wanted(state.flow)).await.is_err() {
        // The lab has gone, and this task is about to.
        std::future::pending().await
    }
}
