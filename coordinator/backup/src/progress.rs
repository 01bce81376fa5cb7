//! How a long read or upload tells its caller how far it is.

use std::sync::Arc;

/// It is called with each further count of bytes.
pub type Progress = Arc<dyn Fn(u64) + Send + Sync>;
