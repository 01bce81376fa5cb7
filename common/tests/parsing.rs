//! Seeded properties of what arrives over the network.
#![cfg(feature = "io")]

use muster_common::{
    identity::Identity,
    names::{MemberId, NodeName},
    report::Report,
    tls::Certificate,
};
use muster_proto::v1::ReportRequest;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

const ADDRESS: &str = r" ?(10\.0\.0\.[0-9]{1,3}|\[?(fd00|FD00:0)::[0-9a-f]{1,4}\]?|::ffff:10\.0\.0\.1|.{0,6})";

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_report_is_refused_in_one_line_or_survives_being_sent_again(
        role in -1..6, etcd_name in "[a-z]{0,3}|(?s).{0,3}", etcd_address in ADDRESS, addresses in vec(ADDRESS, 0..3),
    ) {
        match Report::try_from(&ReportRequest { role, etcd_name, etcd_address, addresses, ..ReportRequest::default() }) {
            Ok(report) => prop_assert_eq!(Report::try_from(&report.to_request(&"a".parse().unwrap())), Ok(report)),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }

    #[test]
    fn an_identity_has_the_kind_and_name_in_its_uri_and_only_one_spelling(
        name in "[a-z0-9]{1,5}([.-][a-z0-9]{1,5})?", stray in "[ \t\n\u{feff}/?#%]", quote in "['\"]",
    ) {
        for (kind, identity) in [
            ("node", Identity::Node(name.parse().unwrap())),
            ("operator", Identity::Operator(name.parse().unwrap())),
            ("viewer", Identity::Viewer(name.parse().unwrap())),
            ("coordinator", Identity::Coordinator(name.parse().unwrap())),
        ] {
            let uri = format!("spiffe://muster/{kind}/{name}");
            prop_assert_eq!(uri.parse(), Ok(identity));
            let with_stray = (0..=uri.len()).map(|at| format!("{}{stray}{}", &uri[..at], &uri[at..]));
            let others = [format!("spiffe://muster/{kind}/{quote}{name}{quote}"), format!("spiffe://muster/{kind}s/{name}")];
            for other in with_stray.chain(others) {
                prop_assert!(other.parse::<Identity>().is_err(), "{other:?}");
            }
        }
    }

    #[test]
    fn names_and_ids_are_read_as_people_paste_them(id: u64, name in "[a-z0-9]{1,9}", before in "\u{feff}? *", after in " *(\r\n)?") {
        prop_assert_eq!(format!("{before}{id:X}{after}").parse(), Ok(MemberId(id)));
        prop_assert_eq!(format!("{before}'{name}'{after}").parse::<NodeName>().unwrap().to_string(), name);
    }

    #[test]
    fn noise_is_not_a_certificate(bytes: Vec<u8>) {
        prop_assert_eq!(Certificate::parse(&[&[0x30, 0x82], &bytes[..]].concat()), None);
    }
}
