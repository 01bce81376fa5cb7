//! The CA's keys, their stored form, and their rotation.
//!
//! A new authority is trusted for a quarter of a certificate's lifetime before it signs, so that its bundle
//! reaches every agent first. An old one is trusted until the last certificate that it signed has expired.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use muster_common::{
    clock::unix_now,
    identity::Identity,
    names::NodeUid,
    tls::{Credentials, NODE_UID_OID},
};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SanType,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

const VERSION: u32 = 1;
const YEAR: u64 = 365 * 24 * 60 * 60;
const VALID_FOR: u64 = 10 * YEAR;
const ROTATE_AFTER: u64 = YEAR;
/// Certificates start this many seconds in the past, for nodes whose clocks are behind.
const BACKDATE: u64 = 60 * 60;

/// The CA's authorities, oldest first. The type has no `Debug`, so that the keys cannot be logged.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Authorities {
    version: u32,
    authorities: Vec<Authority>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Authority {
    certificate: String,
    key: String,
    /// Seconds since the Unix epoch.
    signs_from: u64,
}

impl Authorities {
    pub fn decode(stored: &[u8]) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        // Drop serde's own message, which may quote a private key.
        let corrupt = |error: serde_json::Error| anyhow!("it is corrupt at column {}", error.column());
        let Header { version } = serde_json::from_slice(stored).map_err(corrupt)?;
        ensure!(version == VERSION, "it has format version {version}, and this muster reads version {VERSION}");
        let all: Self = serde_json::from_slice(stored).map_err(corrupt)?;
        for authority in &all.authorities {
            authority.issuer()?;
            Credentials::new(&authority.certificate, Some((&authority.certificate, &authority.key)))?;
        }
        Ok(all)
    }

    pub fn encode(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(self)
    }

    pub fn count(&self) -> usize {
        self.authorities.len()
    }

    pub fn bundle(&self) -> String {
        self.authorities.iter().map(|authority| authority.certificate.as_str()).collect()
    }

    /// What the list should be at `now`, for certificates that last `lifetime`.
    pub fn advance(mut self, now: u64, lifetime: Duration, must_rotate: bool) -> anyhow::Result<Self> {
        let lifetime = lifetime.as_secs();
        let signs_from = match self.authorities.last().map(|newest| newest.signs_from) {
            None => Some(now),
            // A rotation is under way already.
            Some(newest) if newest > now => None,
            Some(newest) => (must_rotate || now - newest >= ROTATE_AFTER).then_some(now + lifetime / 4),
        };
        self.authorities.extend(signs_from.map(|signs_from| Authority::new(now, signs_from)).transpose()?);
        let has_outlived = |successor: &Authority| successor.signs_from.saturating_add(lifetime) < now;
        let first_needed = self.authorities.iter().rposition(has_outlived).unwrap_or(0);
        Ok(Self { version: VERSION, authorities: self.authorities.split_off(first_needed) })
    }

    /// Signs a certificate for `identity`. Any names that the signing request asked for are ignored.
    pub fn issue(
        &self,
        key: &impl PublicKeyData,
        identity: &Identity,
        uid: Option<&NodeUid>,
        ttl: Duration,
    ) -> anyhow::Result<String> {
        let now = unix_now();
        let signer =
            self.authorities.iter().rfind(|authority| authority.signs_from <= now).or(self.authorities.first());
        let mut params = params("muster", now, ttl.as_secs().max(1))?;
        params.subject_alt_names = vec![SanType::URI(identity.uri().try_into()?)];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.use_authority_key_identifier_extension = true;
        if let Some(uid) = uid {
            params.distinguished_name.push(DnType::CustomDnType(NODE_UID_OID.into()), uid.as_str());
        }
        if let Identity::Coordinator(_) = identity {
            // For grpcurl through `kubectl port-forward`.
            params.subject_alt_names.push(SanType::DnsName("localhost".try_into()?));
            params.subject_alt_names.push(SanType::IpAddress([127, 0, 0, 1].into()));
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        Ok(params.signed_by(key, &signer.context("the CA has no key")?.issuer()?)?.pem())
    }
}

impl Authority {
    fn new(now: u64, signs_from: u64) -> anyhow::Result<Self> {
        let key = KeyPair::generate()?;
        // Clients choose among authorities by name, so each needs its own.
        let mut params = params(&format!("muster CA {:08x}", fastrand::u32(..)), now, VALID_FOR)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem(), signs_from })
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>, rcgen::Error> {
        Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)
    }
}

fn params(name: &str, now: u64, seconds: u64) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(fastrand::u64(1..).into());
    params.not_before = OffsetDateTime::from_unix_timestamp(now.saturating_sub(BACKDATE).try_into()?)?;
    params.not_after = OffsetDateTime::from_unix_timestamp((now + seconds).try_into()?)?;
    Ok(params)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    fn starts(all: &Authorities) -> Vec<u64> {
        all.authorities.iter().map(|authority| authority.signs_from).collect()
    }

    #[test]
    fn a_rotation_publishes_first_signs_later_and_retires_last() {
        let (start, turn) = (unix_now(), unix_now() + YEAR + 6 * 3600);
        let mut all = Authorities::default();
        for (now, expected) in [
            (start, vec![start]),
            (start + YEAR - 1, vec![start]),
            (start + YEAR, vec![start, turn]),
            (turn + DAY.as_secs(), vec![start, turn]),
            (turn + DAY.as_secs() + 1, vec![turn]),
        ] {
            all = all.advance(now, DAY, false).unwrap();
            assert_eq!(starts(&all), expected);
        }
    }

    #[test]
    fn the_stored_form_is_version_1_and_a_newer_one_is_refused() {
        let made = Authority::new(unix_now(), 7).unwrap();
        let stored = |version: u32| {
            let authority = serde_json::json!({"certificate": made.certificate, "key": made.key, "signsFrom": 7});
            serde_json::json!({"version": version, "authorities": [authority]}).to_string()
        };
        assert_eq!(starts(&Authorities::decode(stored(1).as_bytes()).unwrap()), [7]);
        assert!(Authorities::decode(stored(2).as_bytes()).err().unwrap().to_string().contains("version 2"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_damaged_secret_is_refused_without_quoting_it(secret in "[A-Za-z0-9]{24}", field in 0..3usize) {
            let mut authority = serde_json::json!({"certificate": "", "key": "", "signsFrom": 0});
            authority[["certificate", "key", "signsFrom"][field]] = secret.clone().into();
            let stored = serde_json::json!({"version": 1, "authorities": [authority]}).to_string();
            let error = format!("{:#}", Authorities::decode(stored.as_bytes()).err().unwrap());
            prop_assert!(!error.contains(&secret), "{}", error);
        }
    }
}
