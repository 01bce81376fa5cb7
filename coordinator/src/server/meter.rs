//! A limit on the connections that send much at once. TLS and HTTP/2 buffer a whole record or frame before any call
//! sees it, and keep the room afterwards, which doubles what a connection costs. No agent sends that much.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore},
};

pub const MOST_HEAVY: usize = 128;
/// A connection is heavy once it sends this much with no reply. Calls and pings get replies, so they don't add up.
const HEAVY_BYTES: usize = 4 * 1024;

pub struct Metered {
    tcp: TcpStream,
    state: State,
}

enum State {
    Unmetered,
    Light { unanswered: usize, places: Arc<Semaphore> },
    Heavy { _place: OwnedSemaphorePermit },
}

impl Metered {
    pub fn new(tcp: TcpStream) -> Self {
        Self { tcp, state: State::Unmetered }
    }

    /// Starts metering. A connection that turns heavy holds one of `places` until it closes, or fails if none is left.
    pub fn start(&mut self, places: Arc<Semaphore>) {
        self.state = State::Light { unanswered: 0, places };
    }
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, to: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = to.filled().len();
        ready!(Pin::new(&mut self.tcp).poll_read(context, to))?;
        if let State::Light { unanswered, places } = &mut self.state {
            *unanswered += to.filled().len() - before;
            if *unanswered > HEAVY_BYTES {
                let place = places.clone().try_acquire_owned().map_err(io::Error::other)?;
                self.state = State::Heavy { _place: place };
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.tcp).poll_write_vectored(context, pieces));
        if let State::Light { unanswered, .. } = &mut self.state {
            *unanswered = 0;
        }
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(context)
    }
}
