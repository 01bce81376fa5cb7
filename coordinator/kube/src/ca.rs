//! The names by which clients find the built-in CA, and enrol with it.

/// The name of both the CA's Secret and its ConfigMap.
pub const NAME: &str = "muster-ca";
pub const BUNDLE: &str = "ca.crt";
/// The service accounts that may enrol.
pub const AGENT: &str = "muster-agent";
pub const OPERATOR: &str = "muster-operator";
pub const VIEWER: &str = "muster-viewer";
pub const BACKUP: &str = "muster-backup";
