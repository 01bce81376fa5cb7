//! How a long read or upload tells its caller how far it is.

use std::sync::Arc;

/// A callback that is given the number of bytes handled since its last call.
pub type Progress = Arc<dyn Fn(u64) + Send + Sync>;
