//! Structured logs on standard error, one short line an event whatever the fields hold.

use std::io::{self, Write};

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::text;

/// The size limit for a text log line, or for one string in a JSON log line.
const MOST_BYTES: usize = 2_000;

#[derive(Debug, clap::Args)]
#[group(id = "log")]
pub struct Flags {
    /// Least severe level to log: error, warn, info or debug
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: Level,
    /// Log format
    #[arg(long, default_value = "text", value_name = "FORMAT")]
    log_format: Format,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn init(flags: &Flags) {
    // Libraries stay silent: they log requests, which carry tokens, and their errors reach us anyway.
    let registry = tracing_subscriber::registry().with(Targets::new().with_target("muster", flags.log_level));
    let format = flags.log_format;
    let layer = fmt::layer().with_target(false).with_writer(move || OneLine(format));
    match format {
        Format::Text => registry.with(layer).init(),
        Format::Json => registry.with(layer.json().flatten_event(true)).init(),
    }
}

/// Receives each event in one write, bounds it, and escapes all but its final newline.
struct OneLine(Format);

impl Write for OneLine {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = text::printable(String::from_utf8_lossy(event).trim_end());
        let line = match self.0 {
            Format::Text => shortened(&line),
            Format::Json => with_short_strings(&line),
        } + "\n";
        // A closed pipe must not stop the work.
        let _ = io::stderr().write_all(line.as_bytes());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Shortens each string in a JSON line. It just splits at quotes: the pieces between strings are short anyway.
fn with_short_strings(json: &str) -> String {
    let (mut out, mut from) = (String::new(), 0);
    for quote in boundaries(json).filter(|&at| json[at..].starts_with('"')) {
        out += &shortened(&json[from..quote]);
        out.push('"');
        from = quote + 1;
    }
    out + &json[from..]
}

/// Cuts the middle out of a long text. The end is kept because the other fields follow the message.
fn shortened(text: &str) -> String {
    if text.len() <= MOST_BYTES {
        return text.to_owned();
    }
    let near = |wanted: usize| boundaries(text).find(|&at| at >= wanted).unwrap_or(text.len());
    let (head, tail) = (near(MOST_BYTES / 2), near(text.len() - MOST_BYTES / 2));
    format!("{}[{} bytes left out]{}", &text[..head], tail - head, &text[tail..])
}

/// The offset of each character. An escape sequence counts as one character, so that a cut never splits it.
fn boundaries(text: &str) -> impl Iterator<Item = usize> {
    let mut characters = text.char_indices();
    std::iter::from_fn(move || {
        let (at, first) = characters.next()?;
        if first == '\\' && matches!(characters.next(), Some((_, 'u'))) {
            characters.nth(3);
        }
        Some(at)
    })
}
