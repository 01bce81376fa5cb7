//! The names by which clients find the built-in CA, and enrol with it.

/// Of both the Secret and the ConfigMap.
pub const NAME: &str = "muster-ca";
pub const BUNDLE: &str = "ca.crt";
/// The service accounts that may enrol.
pub const AGENT: &str = "muster-agent";
pub const OPERATOR: &str = "muster-operator";
pub const VIEWER: &str = "muster-viewer";
pub const BACKUP: &str = "muster-backup";
