//! The output of `recover` and `rejoin`: the plan, each step as it begins, and the result.

use std::{cell::RefCell, rc::Rc, time::Duration};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    confirm::confirm,
    failure::{Exit, Failure, Result},
    flags::{Global, OnHost},
    print::{self, prose},
};

const PACE: Duration = Duration::from_millis(250);

pub struct Report<'a> {
    global: &'a Global,
    pub findings: Vec<String>,
    pub plan: Vec<String>,
    /// The step under way, and what it last waited for.
    now: Rc<RefCell<(String, String)>>,
}

/// A deadline that says which step was under way when it passed.
pub struct Limit {
    until: Instant,
    now: Rc<RefCell<(String, String)>>,
}

impl Limit {
    pub fn left(&self) -> Duration {
        self.until.saturating_duration_since(Instant::now())
    }

    pub async fn on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        timeout_at(self.until, work).await.map_err(|_| {
            let (step, cause) = self.now.borrow().clone();
            let cause = if cause.is_empty() { cause } else { format!(": {cause}") };
            Failure::new(Exit::TimedOut, format!("timed out while {step}{cause}"))
        })?
    }
}

impl<'a> Report<'a> {
    pub fn new(global: &'a Global) -> Self {
        Self {
            global,
            findings: Vec::new(),
            plan: Vec::new(),
            now: Rc::new(RefCell::new(("checking".to_owned(), String::new()))),
        }
    }

    pub fn show_plan(&self) {
        if !self.global.wants_json() {
            let steps = self.plan.iter().enumerate().map(|(at, step)| prose(&format!("{}. {step}", at + 1), "  "));
            print::raw(&format!("{}\nThe plan:\n{}", prose(&self.findings.join("\n"), ""), steps.collect::<String>()));
        }
    }

    pub async fn confirm(&self, flags: &OnHost, question: &str) -> Result<()> {
        if flags.yes { Ok(()) } else { confirm(question).await }
    }

    pub fn step(&self, step: &str) {
        print::note(&format!("... {step}"));
        self.now.replace((step.to_owned(), String::new()));
    }

    /// Shows what the step is waiting for, unless that was the last thing shown.
    pub fn waiting(&self, cause: &str) {
        let (cause, last) = (cause.lines().next().unwrap_or_default(), &mut self.now.borrow_mut().1);
        if last != cause {
            print::note(&format!("    {cause}"));
            cause.clone_into(last);
        }
    }

    pub fn limit(&self, until: Instant) -> Limit {
        Limit { until, now: self.now.clone() }
    }

    /// Prints the result: `words` as prose, or with `-o json`, `fields` along with the findings, the plan and the
    /// message.
    pub fn end(&self, mut fields: Value, words: &str) {
        if self.global.wants_json() {
            (fields["findings"], fields["plan"], fields["message"]) =
                (json!(self.findings), json!(self.plan), json!(words));
            print::json(&fields);
        } else {
            print::raw(&prose(&format!("\n{words}"), ""));
        }
    }
}

/// Retries until there is an answer, or a failure that is not retryable. It shows why it is waiting only after a while,
/// because most early failures just mean that something is still starting.
pub async fn poll<T>(report: &Report<'_>, mut ask: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    const ORDINARY: Duration = Duration::from_secs(15);
    let began = Instant::now();
    loop {
        match ask().await {
            Err(failure) if failure.may_pass && began.elapsed() > ORDINARY => report.waiting(&failure.message),
            Err(failure) if failure.may_pass => {}
            ended => return ended,
        }
        sleep(PACE).await;
    }
}
