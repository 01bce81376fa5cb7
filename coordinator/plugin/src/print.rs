//! Writing to the terminal. Control characters in text from the cluster are made harmless here.

use std::io::{self, IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use anyhow::Context;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use muster_common::text::printable;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::Value;
use textwrap::core::display_width;

use crate::failure::{Exit, Result};

/// Prints to stdout. Returns false if the write failed, as when the reader of a pipe has gone.
pub fn raw(text: &str) -> bool {
    writeln!(io::stdout(), "{}", text.trim_end_matches('\n')).is_ok()
}

/// Prints errors and progress to stderr, so that they stay out of what scripts read.
pub fn note(text: &str) {
    let text = if io::stderr().is_terminal() {
        prose(text, "")
    } else {
        text.lines().map(|line| printable(line) + "\n").collect()
    };
    let _ = write!(io::stderr(), "{text}");
}

/// A progress bar. It shows only on a terminal, and is cleared when it is dropped.
pub fn progress(doing: &'static str, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} [{wide_bar}] {bytes} of {total_bytes}, {eta} left");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    ProgressBar::new(bytes).with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}

/// For work whose length is not known. Like a bar, it shows only on a terminal, and only until it is dropped.
pub fn spinner(doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner =
        ProgressBar::new_spinner().with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(std::time::Duration::from_millis(200));
    spinner
}

/// A progress bar for work that reports through a callback.
pub fn progress_of(doing: &'static str, bytes: u64) -> muster_backup::Progress {
    let bar = progress(doing, bytes);
    std::sync::Arc::new(move |more| bar.inc(more))
}

/// Converts a message to the API's own JSON form, with every field present.
pub fn to_json<M: prost::Name>(message: &M) -> Result<Value> {
    let convert = || -> anyhow::Result<Value> {
        let descriptor = DescriptorPool::decode(muster_proto::DESCRIPTOR)?.get_message_by_name(&M::full_name());
        let message =
            DynamicMessage::decode(descriptor.context("no such message")?, message.encode_to_vec().as_slice())?;
        Ok(message.serialize_with_options(
            serde_json::value::Serializer,
            &SerializeOptions::new().skip_default_fields(false),
        )?)
    };
    Ok(convert().context("cannot show the answer as JSON")?)
}

pub fn message(message: &impl prost::Name) -> Result<()> {
    to_json(message).map(|value| json(&value))
}

pub fn json(value: &Value) {
    raw(&format!("{value:#}").lines().map(printable).collect::<Vec<_>>().join("\n"));
}

/// Wraps sentences, and leaves the commands between them whole so that they can be pasted.
pub fn prose(text: &str, indent: &str) -> String {
    let options = textwrap::Options::new(width().unwrap_or(80).min(100).into())
        .initial_indent(indent)
        .subsequent_indent(indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    let lines = text.lines().map(printable).map(|line| match line.strip_prefix("$ ") {
        Some(command) => format!("{indent}  {command}\n"),
        None => textwrap::fill(&line, &options) + "\n",
    });
    lines.collect()
}

/// Draws a table. If it is too wide, gaps are narrowed and then columns continue below, so no name or ID is broken.
pub fn table(header: &[&str], rows: Vec<Vec<String>>) -> String {
    let draw = |columns: &[usize], gap: u16| {
        let cell = |text: &str| if text.is_empty() { "-".to_owned() } else { printable(text) };
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(columns.iter().map(|&at| header[at]));
        table.add_rows(rows.iter().map(|row| columns.iter().map(|&at| cell(&row[at]))));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, gap)));
        table.trim_fmt() + "\n"
    };
    if width().is_none() {
        return draw(&Vec::from_iter(0..header.len()), 2);
    }
    let fits = |text: &String| width().is_none_or(|width| text.lines().all(|line| display_width(line) <= width.into()));
    let mut parts: Vec<Vec<usize>> = vec![vec![0]];
    for column in 1..header.len() {
        match parts.last_mut().filter(|part| fits(&draw(&[part, &[column][..]].concat(), 1))) {
            Some(part) => part.push(column),
            None => parts.push(vec![0, column]),
        }
    }
    let roomiest = |part: &Vec<usize>| Some(draw(part, 2)).filter(fits).unwrap_or_else(|| draw(part, 1));
    parts.iter().map(roomiest).collect::<Vec<_>>().join("\n")
}

/// A verdict line, in the colour of its exit code where the terminal takes colour.
pub fn verdict(line: &str, exit: Exit) -> String {
    let text = prose(line, "");
    let colour = match exit {
        _ if AutoStream::choice(&io::stdout()) == ColorChoice::Never => return text,
        Exit::Done => 32,
        Exit::Held | Exit::Refused => 33,
        _ => 31,
    };
    format!("\x1b[1;{colour}m{}\x1b[0m\n", text.trim_end())
}

fn width() -> Option<u16> {
    rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| size.ws_col).filter(|&columns| columns >= 20)
}
