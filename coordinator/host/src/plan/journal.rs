//! What a run leaves for the next, in case it is killed. Everything else is read off the host each time.

use std::collections::BTreeSet;

use muster_common::{address::Endpoint, names::MemberId};
use serde::{Deserialize, Serialize};

use super::{
    run::{Request, Run},
    survey::{Data, Files, Survey},
};

/// A stored format: a field may be added only if it is optional.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    /// Names the run, and the folder that it keeps the old data in.
    pub stamp: String,
    /// What was asked for. If the journal omits it, no request resumes that recovery, and each plans afresh.
    #[serde(default)]
    pub request: Option<Request>,
    /// The other hosts' client URLs. The data that listed them may have been set aside since.
    pub others: BTreeSet<Endpoint>,
    /// The highest revision that this host's member was seen at.
    pub revision: Option<i64>,
    /// `recover` has made the new data, and may be in the middle of the swap.
    pub is_restored: bool,
    /// `rejoin` has had this learner added, and the data folder is the learner's.
    pub learner: Option<MemberId>,
}

impl Journal {
    /// The journal of a run that begins now. It takes the place of any earlier one.
    pub fn begin(run: &Run, earlier: Option<&Self>, survey: &Survey, stamp: String) -> Self {
        // A repeated `rejoin` keeps the first try's stamp, which names the folder where the old data was put.
        let first_try = earlier
            .filter(|earlier| run.request == Request::Rejoin && earlier.is_rejoin() && !survey.files.parked.is_empty());
        let seen = [earlier.and_then(|earlier| earlier.revision), survey.own.survivor().map(|own| own.revision)];
        Self {
            stamp: first_try.map_or(stamp, |first| first.stamp.clone()),
            request: Some(run.request.clone()),
            others: survey.others.keys().cloned().collect(),
            revision: seen.into_iter().flatten().max(),
            is_restored: false,
            learner: None,
        }
    }

    /// The journal to resume. A recovery that an alarm cut short has none left, so one is rebuilt from the lineage.
    pub fn resume(run: &Run, earlier: Option<&Self>, survey: &Survey) -> Option<Self> {
        let its_own = earlier.filter(|earlier| run.request == Request::Rejoin || earlier.is_swapped(&survey.files));
        its_own
            .cloned()
            .or_else(|| Some(Self::begin(run, None, survey, survey.files.data.as_ref()?.own_lineage()?.run.clone())))
    }

    pub fn is_rejoin(&self) -> bool {
        self.request == Some(Request::Rejoin) || self.learner.is_some()
    }

    /// Whether the data in place is what this journal's run restored.
    pub fn is_swapped(&self, files: &Files) -> bool {
        files.data.as_ref().and_then(Data::own_lineage).is_some_and(|lineage| lineage.run == self.stamp)
    }

    /// Whether its run moved the old data away, and nothing of value has taken its place.
    pub fn is_half_swapped(&self, files: &Files) -> bool {
        let is_vacant = files.data.as_ref().is_none_or(|data| data.is_empty);
        self.is_restored && files.set_aside.is_some() && is_vacant && !self.is_swapped(files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_with_no_request_is_read_whole() {
        let stored = r#"{"stamp":"20260102T030405Z","others":["https://10.0.0.2:2379"],"revision":7,"isEmpty":false,"isRestored":true,"learner":"ab"}"#;
        let expected = Journal {
            stamp: "20260102T030405Z".to_owned(),
            request: None,
            others: ["https://10.0.0.2:2379".parse().unwrap()].into(),
            revision: Some(7),
            is_restored: true,
            learner: Some(MemberId(0xab)),
        };
        assert_eq!(serde_json::from_str::<Journal>(stored).unwrap(), expected);
    }
}
