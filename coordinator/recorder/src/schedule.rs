//! When a base is due. It takes what a CronJob's `schedule` takes, and reads it in UTC.

use std::{str::FromStr, time::Duration};

use chrono::DateTime;
use croner::{Cron, parser::CronParser};
use muster_common::{Invalid, flags::duration, text::tidy};

#[derive(Clone, Debug)]
pub enum Schedule {
    Cron(Box<Cron>),
    Every(Duration),
}

impl Schedule {
    /// Both are Unix seconds. `None` for a day that never comes, such as the 31st of February.
    pub(crate) fn next_after(&self, last: u64) -> Option<u64> {
        match self {
            Self::Every(period) => Some(last.saturating_add(period.as_secs().max(1))),
            Self::Cron(cron) => {
                let last = DateTime::from_timestamp(last.try_into().ok()?, 0)?;
                cron.find_next_occurrence(&last, false).ok()?.timestamp().try_into().ok()
            }
        }
    }
}

impl FromStr for Schedule {
    type Err = Invalid;

    fn from_str(typed: &str) -> Result<Self, Invalid> {
        let text = tidy(typed).replace("@midnight", "@daily");
        if let Some(period) = text.strip_prefix("@every") {
            return duration(period).map(Self::Every);
        }
        let cron = CronParser::builder().sloppy_ranges(true).build().parse(&text);
        let rule = "write it as for cron, in quotes and in UTC, such as '0 */6 * * *', or as '@every 6h'";
        cron.map(|cron| Self::Cron(Box::new(cron))).map_err(|_| Invalid::new("schedule", typed, rule))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_what_a_cron_job_takes() {
        const HOUR: u64 = 3600;
        // That is 01:00 on Thursday, the first day of 1970.
        let next = |typed: &str| typed.parse::<Schedule>().unwrap().next_after(HOUR).map(|next| next / HOUR);
        for (typed, hour) in [
            ("0 */6 * * *", Some(6)),
            (" \"0  0/6 ? * *\"\r\n", Some(6)),
            ("0 1 * * *", Some(25)),
            ("0 0 20 * fri", Some(24)),
            ("0 0 * * 0", Some(72)),
            ("@hourly", Some(2)),
            ("@midnight", Some(24)),
            ("@every 2h30m", Some(3)),
            ("0 0 31 2 *", None),
        ] {
            assert_eq!(next(typed), hour, "{typed}");
        }
        for typed in ["", "6h", "0 25 * * *", "* *", "@every", "CRON_TZ=Europe/Paris 0 0 * * *"] {
            assert!(typed.parse::<Schedule>().is_err(), "{typed}");
        }
    }
}
