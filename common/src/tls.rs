//! TLS that reloads. New material is validated whole and then published on a watch
//! channel, from which servers and clients take it for each new connection.

mod certificate;
mod connect;
mod credentials;
mod files;
mod verify;

pub use certificate::{Certificate, NODE_UID_OID};
pub use connect::{Server, channel, counted_channel, describe, handshake, presented};
pub use credentials::{Credentials, Error, Source};
pub use files::{FileError, Files};
