//! The times at which a job is due.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::support::FOREVER;

#[derive(Clone, Debug)]
pub(super) enum Timetable {
    Cron(Box<Cron>, TimeZone),
    /// In milliseconds.
    Every(u64),
}

impl Timetable {
    pub(super) fn cron(expression: &str) -> Result<Self, String> {
        // By default `30 2,14 * * *` would lose a run when summer time begins, which no classic cron does.
        let parser =
            CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(expression.trim());
        let cron =
            cron.map_err(|error| format!("{expression:?} is no cron expression: {error}"))?;
        let timetable = Self::Cron(Box::new(cron), TimeZone::UTC);
        timetable
            .next_after(SystemTime::now())
            .ok_or_else(|| format!("no time matches {expression:?}"))?;
        Ok(timetable)
    }

    pub(super) fn every(period: Duration) -> Result<Self, String> {
        if period.is_zero() || period > FOREVER || !period.subsec_nanos().is_multiple_of(1_000_000)
        {
            return Err(format!(
                "a period is a whole number of milliseconds, up to 30 years, and {period:?} is none"
            ));
        }
        Ok(Self::Every(period.as_millis() as u64))
    }

    pub(super) fn in_zone(self, name: &str) -> Result<Self, String> {
        let Self::Cron(cron, _) = self else {
            return Err(
                "a fixed rate has no time zone; for a time of day, use `Schedule::cron`".to_owned()
            );
        };
        let zone = TimeZone::get(name.trim());
        Ok(Self::Cron(
            cron,
            zone.map_err(|_| {
                format!("there is no time zone {name:?}; write one such as \"Europe/Berlin\"")
            })?,
        ))
    }

    pub(super) fn next_after(&self, time: SystemTime) -> Option<SystemTime> {
        match self {
            Self::Every(period) => Some(self.last_at(time)? + Duration::from_millis(*period)),
            Self::Cron(cron, zone) => {
                let next = cron.find_next_occurrence(
                    &whole_second(time)?.to_zoned_datetime(zone.clone()),
                    false,
                );
                next.ok()?.timestamp().try_into().ok()
            }
        }
    }

    /// The last tick that is not after `time`.
    pub(super) fn last_at(&self, time: SystemTime) -> Option<SystemTime> {
        match self {
            Self::Every(period) => {
                Some(UNIX_EPOCH + Duration::from_millis(milliseconds(time) / period * period))
            }
            Self::Cron(cron, zone) => {
                let last = cron.find_previous_occurrence(
                    &whole_second(time)?.to_zoned_datetime(zone.clone()),
                    true,
                );
                last.ok()?.timestamp().try_into().ok()
            }
        }
    }
}

/// Since the start of 1970.
pub(super) fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

/// Replicas must agree on a tick exactly, so none may inherit a fraction from the time at which it was looked up.
fn whole_second(time: SystemTime) -> Option<Timestamp> {
    Timestamp::from_second((milliseconds(time) / 1000) as i64).ok()
}
