//! How a request names a member: by its Node, or by its ID.

use muster_common::Invalid;
use muster_plan::Subject;
use muster_proto::v1;

/// Each request has its own generated `Target` type. They are all alike, and this trait converts any of them.
pub trait Target {
    fn of(subject: &Subject) -> Self;
    fn subject(&self) -> Result<Subject, Invalid>;
}

macro_rules! targets {
    ($($request:ident),*) => {$(
        impl Target for v1::$request::Target {
            fn of(subject: &Subject) -> Self {
                match subject {
                    Subject::Node(name) => Self::Node(name.to_string()),
                    Subject::Member(id) => Self::MemberId(id.to_string()),
                }
            }

            fn subject(&self) -> Result<Subject, Invalid> {
                match self {
                    Self::Node(name) => name.parse().map(Subject::Node),
                    Self::MemberId(id) => id.parse().map(Subject::Member),
                }
            }
        }
    )*};
}

targets!(remove_member_request, keep_member_request, promote_member_request, defragment_request);
