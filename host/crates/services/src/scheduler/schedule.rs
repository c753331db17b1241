//! When a job is next due. It reads no clock.

use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use modhost_common::error::{Code, Result};
use modhost_protocol::{
    services::{Job, Missed},
    text::excerpt,
};

use crate::preferences::zone_named;

/// How late a run may start before it counts as missed.
pub const GRACE: SignedDuration = SignedDuration::from_secs(60);
const MAX_CRON_BYTES: usize = 512;

pub fn is_same(a: &Job, b: &Job) -> bool {
    (&a.cron, &a.timezone, a.every_ms, a.at) == (&b.cron, &b.timezone, b.every_ms, b.at)
}

/// The first time of a job that is set now. `zone` is the operator's.
pub fn first(job: &Job, zone: &TimeZone, now: Timestamp) -> Result<Timestamp> {
    let never =
        || Code::InvalidArguments.because("the job's time never comes").fix("check its day and month");
    job.at.map_or_else(|| after(job, zone, now, now)?.ok_or_else(never), Ok)
}

/// The next time after `due`, whose run is being opened now. Any times missed in between are merged into that run.
pub fn following(job: &Job, zone: &TimeZone, due: Timestamp, now: Timestamp) -> Option<Timestamp> {
    // A run that will be skipped must not swallow one that is still in time.
    let passed = if is_skipped(job, due, now) { now - GRACE } else { now };
    after(job, zone, due, passed).ok().flatten()
}

pub fn is_skipped(job: &Job, due: Timestamp, now: Timestamp) -> bool {
    job.missed == Missed::Skip && due < now - GRACE
}

/// An interval is counted from `anchor`, so that it does not drift.
fn after(job: &Job, zone: &TimeZone, anchor: Timestamp, passed: Timestamp) -> Result<Option<Timestamp>> {
    if let Some(interval) = job.every_ms.and_then(|ms| i64::try_from(ms).ok()).filter(|ms| *ms > 0) {
        let steps = (passed.as_millisecond() - anchor.as_millisecond()).max(0) / interval + 1;
        return Ok(anchor.checked_add(SignedDuration::from_millis(steps * interval)).ok());
    }
    let Some(pattern) = &job.cron else { return Ok(None) };
    let invalid = |why: String| {
        Code::InvalidArguments
            .because(format!("`{}` is not a cron pattern: {why}", excerpt(pattern)))
            .fix("write minute, hour, day, month and weekday, such as `30 18 * * MON-FRI`")
    };
    if pattern.len() > MAX_CRON_BYTES {
        return Err(invalid("it is too long".into()));
    }
    let parser = CronParser::builder()
        .year(Year::Disallowed)
        .sloppy_ranges(true)
        .fixed_time_rule(FixedTimeRule::NoWildcard);
    let cron = parser.build().parse(pattern).map_err(|why| invalid(why.to_string()))?;
    let zone = job.timezone.as_deref().map_or_else(|| Ok(zone.clone()), zone_named)?;
    let start = Timestamp::from_second(passed.as_second()).unwrap_or(passed).to_zoned_datetime(zone);
    Ok(cron.find_next_occurrence(&start, false).ok().map(|next| next.timestamp()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(time: &str) -> Timestamp {
        time.parse().unwrap()
    }

    /// In New York's time, with the offset.
    fn runs<const N: usize>(pattern: &str, from: &str) -> [String; N] {
        let job = Job::cron("j", pattern);
        let zone = zone_named("America/New_York").unwrap();
        let mut next = first(&job, &zone, at(from)).unwrap();
        std::array::from_fn(|_| {
            let due = next;
            next = following(&job, &zone, due, due + SignedDuration::from_millis(7)).unwrap();
            due.to_zoned_datetime(zone.clone()).strftime("%d %H:%M %z").to_string()
        })
    }

    #[test]
    fn a_time_that_the_spring_change_skips_runs_when_the_gap_ends() {
        assert_eq!(
            runs("30 2 * * *", "2027-03-13T00:00Z"),
            ["13 02:30 -0500", "14 03:00 -0400", "15 02:30 -0400"]
        );
        assert_eq!(runs("30 2,14 * * *", "2027-03-14T00:00Z"), ["14 03:00 -0400", "14 14:30 -0400"]);
        assert_eq!(runs("30 * * * *", "2027-03-14T06:00Z"), ["14 01:30 -0500", "14 03:30 -0400"]);
    }

    #[test]
    fn a_time_that_the_autumn_change_repeats_runs_once() {
        assert_eq!(
            runs("30 1 * * *", "2027-11-06T00:00Z"),
            ["06 01:30 -0400", "07 01:30 -0400", "08 01:30 -0500"]
        );
        assert_eq!(runs("30 1 * * *", "2027-11-07T06:10Z"), ["08 01:30 -0500"]);
        assert_eq!(
            runs("30 * * * *", "2027-11-07T05:00Z"),
            ["07 01:30 -0400", "07 01:30 -0500", "07 02:30 -0500"]
        );
    }

    #[test]
    fn a_jobs_own_zone_comes_before_the_operators() {
        let job = Job::cron("j", "0 9 * * *").timezone("Asia/Tokyo");
        assert_eq!(first(&job, &TimeZone::UTC, at("2027-01-01T01:00Z")).unwrap(), at("2027-01-02T00:00Z"));
    }

    #[test]
    fn missed_times_become_one_run_and_an_interval_keeps_its_beat() {
        let job = Job::every("j", Duration::from_secs(3600));
        let due = at("2027-01-01T00:10Z");
        let now = at("2027-01-03T05:10:30Z");
        assert_eq!(following(&job, &TimeZone::UTC, due, now), Some(at("2027-01-03T06:10Z")));
        assert!(!is_skipped(&job, due, now));

        let job = job.missed(Missed::Skip);
        let in_time = following(&job, &TimeZone::UTC, due, now).unwrap();
        assert_eq!(
            (is_skipped(&job, due, now), in_time, is_skipped(&job, in_time, now)),
            (true, at("2027-01-03T05:10Z"), false)
        );
        assert_eq!(following(&Job::once("j", due), &TimeZone::UTC, due, now), None);
    }

    #[test]
    fn a_bad_schedule_says_what_is_wrong() {
        let why = |job: Job| first(&job, &TimeZone::UTC, at("2027-01-01T00:00Z")).unwrap_err().to_string();
        assert!(why(Job::cron("j", "every day")).contains("is not a cron pattern"));
        assert!(why(Job::cron("j", "0 0 30 2 *")).contains("never comes"));
        assert!(why(Job::cron("j", "0 0 * * *").timezone("Europe/Lisbn")).contains("`Europe/Lisbon`?"));
    }
}
