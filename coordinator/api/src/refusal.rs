//! Converts a refusal to a gRPC error, and back. The cause travels in a `google.rpc.ErrorInfo`, so that no client has
//! to parse the message.

use std::collections::HashMap;

use muster_plan::{Refusal, RefusalKind};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

const DOMAIN: &str = "etcd-muster.dev";

pub fn to_status(refusal: Refusal) -> Status {
    let kind = RefusalKind::from(&refusal);
    let code = match kind {
        RefusalKind::UnknownNode | RefusalKind::UnknownId => Code::NotFound,
        RefusalKind::NoQuorum | RefusalKind::NotCurrent => Code::Unavailable,
        _ => Code::FailedPrecondition,
    };
    let details = ErrorDetails::with_error_info(<&str>::from(kind), DOMAIN, HashMap::new());
    Status::with_error_details(code, refusal.to_string(), details)
}

/// The kind of refusal in a gRPC error. `None` if the error is not one of muster's refusals.
pub fn kind_of(status: &Status) -> Option<RefusalKind> {
    status.get_details_error_info().filter(|info| info.domain == DOMAIN)?.reason.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_details_decide_whatever_the_words_say() {
        let reword = |refusal: Refusal, words: &str| {
            let sent = to_status(refusal);
            kind_of(&Status::with_details(sent.code(), words, sent.details().to_vec().into()))
        };
        assert_eq!(reword(Refusal::NoQuorum, "kein Quorum"), Some(RefusalKind::NoQuorum));
        assert_eq!(reword(Refusal::NotCurrent, "etcd has no quorum"), Some(RefusalKind::NotCurrent));
        assert_eq!(kind_of(&Status::unavailable(Refusal::NoQuorum.to_string())), None);
    }
}
