//! The operator's side: pruning, importing, rebuilding, and what the dashboard shows.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp, civil::Date, tz::Offset};
use mod_sdk::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    access::Memory,
    ledger::Ledger,
    ledgers,
    library::{Library, Skipped},
    markdown,
    memories::Quoted,
    record::{Kind, Record},
    usage::COUNTS,
};

const STALE_AFTER: SignedDuration = days(30);
const ARCHIVED_AFTER: SignedDuration = days(60);
const LEDGERS_KEPT: SignedDuration = days(7);
const PAGE: usize = 50;

const fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Prune {
    /// Only say what would be done.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Import {
    files: Vec<File>,
}

#[derive(Clone, Deserialize, JsonSchema)]
struct File {
    name: String,
    text: String,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Period {
    /// Today and the days before it: 30 without it.
    days: Option<u16>,
    /// How far the reader's days are ahead of UTC's.
    #[serde(default)]
    utc_offset_minutes: i16,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    kind: Option<Kind>,
    /// As YYYY-MM-DD.
    date: Option<String>,
    /// How far that day is ahead of UTC's.
    #[serde(default)]
    utc_offset_minutes: i16,
    #[serde(default)]
    offset: usize,
}

impl Memory {
    /// A memory is in use when it is learnt, helps, or is shown.
    pub fn prune(&mut self, Prune { dry_run }: Prune) -> Result<Value> {
        let (now, shown) = (Timestamp::now(), self.usage.all_shown(&self.store)?);
        let (mut stale, mut archived) = (Vec::new(), Vec::new());
        for (id, kept) in &self.library.kept {
            let unused = kept.last_used().max(shown.get(id).copied().unwrap_or_default()).duration_until(now);
            if unused > ARCHIVED_AFTER {
                archived.push(id.clone());
            } else if unused > STALE_AFTER && !kept.record.is_stale {
                stale.push(id.clone());
            }
        }
        let mut old = ledgers::newest_first(&self.store, usize::MAX)?;
        old.retain(|listed| listed.updated < now - LEDGERS_KEPT);
        if !dry_run {
            for id in &stale {
                self.revise(id, Record { is_stale: true, ..self.library.get(id)?.clone() }, false)?;
                self.commit_if_full()?;
            }
            for id in &archived {
                self.library.archive(&mut self.store, id)?;
                self.commit_if_full()?;
            }
            for listed in &old {
                // Its run may have gone on since it was listed.
                if ledgers::get_to_change(&mut self.store, &listed.name)?
                    .is_none_or(|ledger| ledger.updated == listed.updated)
                {
                    ledgers::remove(&mut self.store, &listed.name, listed.updated);
                }
                self.commit_if_full()?;
            }
        }
        Ok(json!({"dryRun": dry_run, "stale": stale, "archived": archived, "ledgers": old.len()}))
    }

    /// What is already known is left as it is, so an import can be repeated.
    pub fn import(&mut self, Import { files }: Import) -> Result<Value> {
        let (mut imported, mut known, mut skipped) = (0, 0, Vec::new());
        let archived = self.library.archived_ids();
        let is_archived = |record: &Record| {
            let prefix = record.id_prefix();
            archived.range(prefix.clone()..).next().is_some_and(|id| id.starts_with(&prefix))
        };
        for File { name, text } in files {
            match markdown::parse(&text).map(|record| Record { other_fields: Vec::new(), ..record }.cleaned())
            {
                Err(reason) => skipped.push(Skipped { file: name, reason }),
                Ok(record) if self.is_known(&record) || is_archived(&record) => known += 1,
                Ok(record) => imported += self.keep(record, None).map(|_| 1)?,
            }
            self.commit_if_full()?;
        }
        Ok(json!({"imported": imported, "known": known, "skipped": skipped}))
    }

    fn is_known(&self, record: &Record) -> bool {
        let is_answered = || {
            self.library
                .kept
                .values()
                .any(|kept| kept.record.kind == Kind::Playbook && kept.record.error == record.error)
        };
        self.like(record).is_some() || (record.kind == Kind::Signal && is_answered())
    }

    pub fn reindex(&mut self) -> Result<Value> {
        self.library = Library::open(&self.data)?;
        self.refresh()?;
        Ok(json!({"memories": self.library.kept.len(), "invalid": self.library.invalid()}))
    }

    pub fn usage(&self, Period { days, utc_offset_minutes }: Period) -> Result<Value> {
        let offset = utc_offset(utc_offset_minutes)?;
        let all_days = self.usage.all_days(&self.store, offset)?;
        let mut dates: Vec<_> = offset
            .to_datetime(Timestamp::now())
            .date()
            .series(jiff::Span::new().days(-1))
            .take(days.unwrap_or(30).clamp(1, 400).into())
            .collect();
        dates.reverse();
        let count = |date: &Date, name: &str| {
            all_days.get(date).and_then(|counts| counts.get(name)).copied().unwrap_or(0)
        };
        let totals = BTreeMap::from(
            COUNTS
                .map(|name| (name, dates.iter().map(|date| count(date, name)).fold(0, u64::saturating_add))),
        );
        let day = |date: &Date| {
            COUNTS
                .iter()
                .map(|name| (*name, json!(count(date, name))))
                .chain([("day", json!(date))])
                .collect::<BTreeMap<_, _>>()
        };
        let of_kind = |kind: Kind| {
            (kind.name(), self.library.kept.values().filter(|kept| kept.record.kind == kind).count())
        };
        let [memories, _] = &self.library.mirrors;
        Ok(json!({
            "folder": memories.folder.path.to_string_lossy(),
            "memories": BTreeMap::from(Kind::ALL.map(of_kind)),
            "totals": totals,
            "days": dates.iter().map(day).collect::<Vec<_>>(),
            "invalid": self.library.invalid(),
        }))
    }

    /// The latest first.
    pub fn memories(&self, listing: &Listing) -> Result<Value> {
        let is_on_day = listing.day_filter()?;
        let mut all: Vec<_> = self.library.kept.iter().collect();
        all.retain(|(_, kept)| {
            listing.kind.is_none_or(|kind| kind == kept.record.kind) && is_on_day(kept.learnt())
        });
        all.sort_by_key(|(_, kept)| std::cmp::Reverse(kept.learnt()));
        let page: Vec<_> =
            all.iter().skip(listing.offset).take(PAGE).map(|(id, kept)| Quoted::of(id, kept, None)).collect();
        Ok(json!({"total": all.len(), "memories": page}))
    }

    /// The latest first.
    pub fn runs(&self, listing: &Listing) -> Result<Value> {
        let is_on_day = listing.day_filter()?;
        let mut all = ledgers::newest_first(&self.store, usize::MAX)?;
        all.retain(|listed| is_on_day(listed.updated));
        let summary = |Ledger {
                           run,
                           agent,
                           task,
                           scope,
                           started,
                           updated,
                           calls,
                           failures,
                           warnings,
                           blocks,
                           last_blocked,
                           receipt,
                           ..
                       }| {
            json!({"run": run, "agent": agent, "task": task, "scope": scope, "started": started, "updated": updated, "calls": calls,
                   "failures": failures, "warned": warnings, "blocked": blocks, "lastBlocked": last_blocked, "verified": receipt.is_some()})
        };
        let mut page = Vec::new();
        for listed in all.iter().skip(listing.offset).take(PAGE) {
            page.extend(ledgers::get(&self.store, &listed.name)?.map(summary));
        }
        Ok(json!({"total": all.len(), "runs": page}))
    }
}

impl Listing {
    fn day_filter(&self) -> Result<impl Fn(Timestamp) -> bool> {
        let date = self.date.as_deref().filter(|date| !date.is_empty()).map(str::parse::<Date>).transpose();
        let date = date.map_err(|_| Error::bad_request("write `date` as YYYY-MM-DD"))?;
        let offset = utc_offset(self.utc_offset_minutes)?;
        Ok(move |time| date.is_none_or(|date| date == offset.to_datetime(time).date()))
    }
}

fn utc_offset(minutes: i16) -> Result<Offset> {
    Offset::from_seconds(i32::from(minutes) * 60)
        .map_err(|_| Error::bad_request("`utcOffsetMinutes` is more than a day"))
}
