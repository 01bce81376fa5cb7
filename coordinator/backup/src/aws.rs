//! A bucket's settings and keys, from the places that AWS's own tools take them from, and in the same order.
//!
//! The `AWS_` variables come first, and then the profile. With no keys in either, `object_store` goes on to a web
//! identity, a container's credentials and the machine's own role.

use std::{
    collections::BTreeMap,
    env, io,
    path::PathBuf,
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail, ensure};
use ini::{Ini, ParseOption};
use muster_common::{
    files,
    text::{excerpt, tidy},
};
use object_store::{
    CredentialProvider,
    aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential},
};
use serde::Deserialize;
use tokio::{process::Command, sync::Mutex, time::timeout};
use url::Url;

const KEYS: [(&str, AmazonS3ConfigKey); 3] = [
    ("aws_access_key_id", AmazonS3ConfigKey::AccessKeyId),
    ("aws_secret_access_key", AmazonS3ConfigKey::SecretAccessKey),
    ("aws_session_token", AmazonS3ConfigKey::Token),
];
/// A profile with one of these gets its keys by signing in, which muster leaves to AWS's own tool.
const SIGN_INS: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "login_session"];
const ANSWERS_IN: Duration = Duration::from_mins(1);
/// How long a program's keys are cached. AWS's temporary keys last at least 15 minutes.
const KEYS_LAST: Duration = Duration::from_mins(5);

pub struct Settings {
    name: String,
    profile: BTreeMap<String, String>,
}

/// An external program that prints AWS keys, with its latest keys cached.
struct KeyProgram {
    words: Vec<String>,
    last: Mutex<Option<(Instant, Arc<AwsCredential>)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Printed {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
}

impl Settings {
    pub fn read() -> anyhow::Result<Self> {
        let named = variable("AWS_PROFILE").or(variable("AWS_DEFAULT_PROFILE"));
        let name = named.clone().unwrap_or("default".to_owned());
        let (config, credentials) =
            (file("AWS_CONFIG_FILE", "config")?, file("AWS_SHARED_CREDENTIALS_FILE", "credentials")?);
        let sections = [
            config.section(Some(&name)),
            config.section(Some(format!("profile {name}"))),
            credentials.section(Some(&name)),
        ];
        let is_missing = named.is_some() && sections.iter().all(Option::is_none);
        ensure!(
            !is_missing,
            "AWS_PROFILE is `{}`, and ~/.aws has no such profile; sudo has a home of its own",
            excerpt(&name, 80)
        );
        let pairs = sections.into_iter().flatten().flat_map(|section| section.iter());
        let mut profile: BTreeMap<String, String> =
            pairs.map(|(key, value)| (key.to_ascii_lowercase(), tidy(value).to_owned())).collect();
        // A `[services NAME]` section has an `endpoint_url` line under the name of each service.
        let services = profile.get("services").and_then(|name| config.section(Some(format!("services {name}"))));
        let for_s3 = services.into_iter().flat_map(|section| section.iter().skip_while(|(key, _)| *key != "s3").nth(1));
        profile.extend(for_s3.map(|(key, value)| (key.to_owned(), tidy(value).to_owned())));
        profile.retain(|_, value| !value.is_empty());
        Ok(Self { name, profile })
    }

    pub fn ca_bundle(&self) -> Option<PathBuf> {
        variable("AWS_CA_BUNDLE").or(self.profile.get("ca_bundle").cloned()).map(PathBuf::from)
    }

    pub fn apply(&self, mut builder: AmazonS3Builder) -> anyhow::Result<AmazonS3Builder> {
        let has_keys =
            ["AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"].into_iter().any(|name| variable(name).is_some());
        let program = self.key_program()?.filter(|_| !has_keys);
        // Take all the keys from one source. A session token from a different source would invalidate them.
        let keys = KEYS.into_iter().filter(|_| !has_keys && program.is_none());
        let places = [("region", AmazonS3ConfigKey::DefaultRegion), ("endpoint_url", AmazonS3ConfigKey::Endpoint)];
        let from_profile = keys.chain(places).filter_map(|(name, key)| Some((key, self.profile.get(name)?.clone())));
        let names =
            env::vars_os().filter_map(|(name, _)| name.into_string().ok().filter(|name| name.starts_with("AWS_")));
        let from_variables = names.filter_map(|name| Some((name.to_ascii_lowercase().parse().ok()?, variable(&name)?)));
        // The builder keeps the first default region that it is given, and otherwise the last of each setting.
        if let Some(region) = variable("AWS_DEFAULT_REGION") {
            builder = builder.with_region(region);
        }
        builder =
            from_profile.chain(from_variables).fold(builder, |builder, (key, value)| builder.with_config(key, value));
        check(&builder)?;
        Ok(match program {
            Some(words) => builder.with_credentials(Arc::new(KeyProgram { words, last: Mutex::default() })),
            None => builder,
        })
    }

    fn key_program(&self) -> anyhow::Result<Option<Vec<String>>> {
        if SIGN_INS.iter().any(|key| self.profile.contains_key(*key)) {
            let words = ["aws", "configure", "export-credentials", "--format", "process", "--profile", &self.name];
            return Ok(Some(words.map(str::to_owned).into()));
        }
        let line = self.profile.get("credential_process").filter(|_| !self.profile.contains_key(KEYS[0].0));
        line.map(|line| shlex::split(line).context("the AWS profile's credential_process has an unclosed quote"))
            .transpose()
    }
}

impl KeyProgram {
    async fn run(&self) -> anyhow::Result<AwsCredential> {
        let (program, arguments) = self.words.split_first().context("the AWS profile's credential_process is empty")?;
        let what = format!("`{}`, which the AWS profile gets its keys from,", excerpt(program, 200));
        let mut command = Command::new(program);
        // The program's stderr goes straight to the terminal, since it may ask the person to sign in.
        let child = command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
        let output = timeout(ANSWERS_IN, async { child?.wait_with_output().await }).await;
        let output = output.with_context(|| format!("{what} gave none in a minute"))?;
        let output = output.with_context(|| format!("{what} cannot be run; install it, or set AWS_ACCESS_KEY_ID"))?;
        ensure!(output.status.success(), "{what} failed with {}", output.status);
        // Drop the parser's own message, which could quote a secret key.
        let keys: Printed = serde_json::from_slice(&output.stdout).map_err(|_| anyhow!("{what} printed none"))?;
        let is_usable = is_one_word(&keys.access_key_id) && keys.session_token.as_deref().is_none_or(is_one_word);
        ensure!(is_usable, "{what} printed keys with a space, or with a character that no key has");
        Ok(AwsCredential { key_id: keys.access_key_id, secret_key: keys.secret_access_key, token: keys.session_token })
    }
}

#[async_trait::async_trait]
impl CredentialProvider for KeyProgram {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut last = self.last.lock().await;
        if let Some((_, keys)) = last.as_ref().filter(|(at, _)| at.elapsed() < KEYS_LAST) {
            return Ok(keys.clone());
        }
        let keys =
            self.run().await.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        Ok(last.insert((Instant::now(), Arc::new(keys))).1.clone())
    }
}

/// Omits the program's arguments, which may hold a secret.
impl std::fmt::Debug for KeyProgram {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("KeyProgram")
    }
}

/// A non-empty environment variable, trimmed: a Secret that was made from a file usually ends in a newline.
/// Refuses the settings that cannot go into a URL or a header, on which `object_store` would panic.
fn check(builder: &AmazonS3Builder) -> anyhow::Result<()> {
    use AmazonS3ConfigKey::{AccessKeyId, Endpoint, Region, S3Endpoint, Token};

    let setting = |key: AmazonS3ConfigKey| builder.get_config_value(&key);
    for (key, name) in [(AccessKeyId, "AWS_ACCESS_KEY_ID"), (Token, "AWS_SESSION_TOKEN"), (Region, "AWS_REGION")] {
        ensure!(
            setting(key).as_deref().is_none_or(is_one_word),
            "{name}, or its line in the AWS profile, has a space, a comment or a character that is not ASCII; type it again"
        );
    }
    let is_url = |text: &str| {
        text.parse::<http::Uri>().is_ok() && Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
    };
    // The values are not quoted, because a URL may hold a password.
    match (setting(S3Endpoint).or(setting(Endpoint)), setting(Region)) {
        (Some(endpoint), _) => ensure!(
            is_url(&endpoint),
            "AWS_ENDPOINT_URL, or endpoint_url in the AWS profile, is not a URL; write it as https://HOST:PORT"
        ),
        (None, Some(region)) => ensure!(
            is_url(&format!("https://s3.{region}.amazonaws.com")),
            "AWS_REGION, or region in the AWS profile, is not a region's name, such as eu-west-1"
        ),
        (None, None) => {}
    }
    Ok(())
}

fn is_one_word(value: &str) -> bool {
    value.bytes().all(|byte| byte.is_ascii_graphic())
}

fn variable(name: &str) -> Option<String> {
    Some(tidy(&env::var(name).ok()?).to_owned()).filter(|value| !value.is_empty())
}

/// Reads an AWS settings file. A missing file counts as empty, as does a default one that this user may not read.
fn file(variable_name: &str, name: &str) -> anyhow::Result<Ini> {
    let path = variable(variable_name).map(PathBuf::from).or(env::home_dir().map(|home| home.join(".aws").join(name)));
    let Some(path) = path.filter(|path| path.is_file()) else { return Ok(Ini::new()) };
    let text = match files::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && variable(variable_name).is_none() => {
            String::new()
        }
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    // AWS's tools know no escapes or quotes. The parser's own message could quote a key.
    let literal = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
    match Ini::load_from_str_opt(&text, literal) {
        Ok(ini) => Ok(ini),
        Err(error) => bail!("{} is malformed near line {}; each line needs `name = value`", path.display(), error.line),
    }
}
