//! What the operator has chosen.

use std::{str::FromStr, time::Duration};

use muster_common::{Invalid, text::tidy};
use strum::{Display, EnumIter, IntoEnumIterator};

/// Long enough to patch a machine and reboot it.
pub(crate) const PLANNED_STOP: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub mode: Mode,
    pub master_label: bool,
    pub remove_annotation: bool,
    pub live_member_delay: Duration,
    pub dead_member_delay: Duration,
    pub steady_delay: Duration,
    pub min_voters: usize,
    pub hold_live_members: bool,
    pub manage_learners: bool,
    pub learner_delay: Duration,
    pub expected_voters: Option<usize>,
    pub defragment: bool,
    pub defragment_min_size: u64,
    pub snapshot_max_age: Option<Duration>,
    /// Set if recorders are expected.
    pub backup_max_lag: Option<Duration>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            mode: Mode::Enforce,
            master_label: true,
            // Off by default, or anyone who may patch a Node could remove its member, including the Node's own kubelet.
            remove_annotation: false,
            live_member_delay: Duration::from_secs(2),
            // Longer than a reboot, during which a cloud controller may delete the Node.
            dead_member_delay: Duration::from_mins(5),
            steady_delay: Duration::from_secs(10),
            min_voters: 1,
            // Deleting a Node that is in use is more often a mistake than a request.
            hold_live_members: true,
            manage_learners: false,
            learner_delay: Duration::from_mins(5),
            expected_voters: None,
            defragment: false,
            defragment_min_size: 100 << 20,
            snapshot_max_age: None,
            backup_max_lag: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    Enforce,
    Observe,
    Release,
}

impl FromStr for Mode {
    type Err = Invalid;

    fn from_str(typed: &str) -> Result<Self, Invalid> {
        Self::iter()
            .find(|mode| tidy(typed).eq_ignore_ascii_case(&mode.to_string()))
            .ok_or_else(|| Invalid::new("mode", typed, "use enforce, observe or release"))
    }
}
