//! Bounds that both sides know. `docs/reference.md` lists them with the server's own.

/// Addresses in one report.
pub const ADDRESSES: usize = 64;
/// Characters in an agent's reason for reporting no member.
pub const REASON: usize = 300;
/// Bytes in one gRPC request.
pub const MESSAGE_BYTES: usize = 16 * 1024;
/// Bytes in a text file that muster reads, such as a manifest or a certificate.
pub const FILE_BYTES: u64 = 1024 * 1024;
