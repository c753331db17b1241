//! Closes a route or a tool for a while to those whose calls to it keep crashing the mod.
//!
//! Other calls are lost in the same crashes, so each crash is blamed on one: that which is answered least. Later
//! evidence can take the blame back.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::request::CallerKey;

const STRIKES_FOR_ONE: u32 = 3;
const STRIKES_FOR_MANY: u32 = 5;
/// So many answers between two crashes show that a call does not cause them, unless it is blamed for a whole burst.
const ANSWERS_TO_CLEAR: u32 = 20;
const CRASHES_IN_BURST: u32 = 8;
const BURST: Duration = Duration::from_secs(60);
const FIRST_TERM: Duration = Duration::from_secs(30);
const LONGEST_TERM: Duration = Duration::from_secs(15 * 60);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(10 * 60);
const MAX_RECORDS: usize = 2000;

/// A call that an instance had not answered when it failed.
pub struct Suspect {
    /// Such as `POST /notes` or `tool find`.
    pub call: String,
    pub caller: CallerKey,
    /// The time between its delivery and the failure.
    pub age: Duration,
    pub kind: SuspectKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SuspectKind {
    /// It is not delivered again: a write, or a call whose caller has left.
    Ended,
    /// A read at its first delivery. It is blamed in case its caller leaves before the next.
    FirstRead,
    /// A read that was delivered alone, after two other crashes.
    LastRead,
    /// A job, an event or a hook, which has no caller to blame.
    OfHost,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    One(CallerKey),
    Strangers,
    Everyone,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Closure {
    pub call: String,
    pub scope: Scope,
    pub until: Instant,
}

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// Whose call a crash is blamed on, unless that is in doubt.
    pub culprit: Option<CallerKey>,
    /// The call that is closed because of it.
    pub closure: Option<Closure>,
}

#[derive(Default)]
pub(super) struct Quarantine {
    records: HashMap<(String, Scope), Record>,
    /// The call and the caller that each of the last two crashes was blamed on.
    last_blamed: [Option<(String, CallerKey)>; 2],
}

struct Record {
    strikes: Strikes,
    /// Since a call was last lost.
    answers: u32,
    /// When the current burst began, and its crashes.
    burst: (Instant, u32),
    first_culprit: CallerKey,
    has_several_culprits: bool,
    /// It has been the only suspect of a crash.
    was_alone: bool,
    terms: u32,
    /// When it was last struck, or when its term ends.
    until: Instant,
}

#[derive(Clone, Copy, Default)]
struct Strikes {
    firm: u32,
    /// Something else may have caused these. One answer clears them.
    doubtful: u32,
    /// For first deliveries of reads. An answer to a later delivery clears them.
    provisional: u32,
}

impl Scope {
    /// The narrowest comes first.
    fn around(caller: &CallerKey) -> impl Iterator<Item = Self> {
        let strangers = matches!(caller, CallerKey::Stranger(_)).then_some(Self::Strangers);
        [Self::One(caller.clone())].into_iter().chain(strangers).chain([Self::Everyone])
    }

    pub fn describe(&self) -> String {
        match self {
            Self::One(caller) => caller.to_string(),
            Self::Strangers => "all anonymous callers".into(),
            Self::Everyone => "everyone".into(),
        }
    }
}

impl Quarantine {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Until when the call is closed to this caller.
    pub fn closed_until(&self, call: &str, caller: &CallerKey, now: Instant) -> Option<Instant> {
        let records = Scope::around(caller).filter_map(|scope| self.records.get(&(call.into(), scope)));
        records.map(|record| record.until).filter(|until| *until > now).max()
    }

    pub fn closures(&self, now: Instant) -> Vec<Closure> {
        let closed = self.records.iter().filter(|(_, record)| record.until > now);
        let mut closures = Vec::from_iter(closed.map(|((call, scope), record)| Closure {
            call: call.clone(),
            scope: scope.clone(),
            until: record.until,
        }));
        closures.sort_by_key(|closure| closure.until);
        closures
    }

    pub fn answered(&mut self, call: &str, caller: &CallerKey, was_redelivered: bool) {
        for scope in Scope::around(caller) {
            let key = (call.into(), scope);
            let Some(record) = self.records.get_mut(&key) else { continue };
            record.answers = record.answers.saturating_add(1);
            record.strikes.doubtful = 0;
            if was_redelivered {
                record.strikes.provisional = 0;
            }
            let is_cleared = match key.1 {
                Scope::Everyone => true,
                // An attacker could otherwise hide each fatal request among harmless ones.
                Scope::One(CallerKey::Stranger(_)) => false,
                Scope::One(_) | Scope::Strangers => record.answers >= ANSWERS_TO_CLEAR,
            };
            if is_cleared {
                record.strikes = Strikes::default();
            }
        }
    }

    /// Blames a crash on one of the calls that it ended.
    pub fn crashed(&mut self, suspects: &[Suspect], may_be_from_outside: bool, now: Instant) -> Verdict {
        self.forget_old(now);
        let culprit = self.likeliest(suspects, may_be_from_outside);
        if culprit.is_some_and(|culprit| culprit.kind == SuspectKind::LastRead) {
            self.take_back_last_strikes();
        }
        let blamed = culprit.map(|culprit| (culprit.call.clone(), culprit.caller.clone()));
        self.last_blamed = [blamed, self.last_blamed[0].take()];
        let Some(culprit) = culprit else { return Verdict::default() };
        for suspect in suspects.iter().filter(|suspect| suspect.has_ended()).take(MAX_RECORDS / 2) {
            self.records.entry(suspect.key()).or_insert_with(|| Record::new(now)).answers = 0;
        }
        let is_doubtful = may_be_from_outside
            || suspects.iter().any(|other| other.kind == SuspectKind::OfHost && other.age < culprit.age);
        let was_alone = suspects.iter().all(|other| other.caller == culprit.caller);
        let closure = Scope::around(&culprit.caller).find_map(|scope| {
            let record =
                self.records.entry((culprit.call.clone(), scope.clone())).or_insert_with(|| Record::new(now));
            record.strike(culprit, is_doubtful, now);
            record.was_alone |= was_alone;
            record.is_due(&scope).then(|| Closure {
                call: culprit.call.clone(),
                scope,
                until: record.close(now),
            })
        });
        if closure.is_some() && was_alone {
            self.open_for_bystanders(now);
        }
        Verdict { culprit: (culprit.has_ended() && !is_doubtful).then(|| culprit.caller.clone()), closure }
    }

    /// A fatal call is usually the last to have reached the mod.
    fn likeliest<'s>(&self, suspects: &'s [Suspect], may_be_from_outside: bool) -> Option<&'s Suspect> {
        let past = |suspect: &Suspect| {
            self.records.get(&suspect.key()).map_or((0, 0), |record| (record.answers, record.strikes.total()))
        };
        let ended = suspects.iter().filter(|suspect| suspect.has_ended()).min_by_key(|suspect| {
            let (answers, strikes) = past(suspect);
            (answers, Reverse(strikes), suspect.age)
        });
        let reads =
            suspects.iter().filter(|suspect| suspect.kind == SuspectKind::FirstRead && !may_be_from_outside);
        ended.or_else(|| reads.min_by_key(|suspect| (Reverse(past(suspect).1), suspect.age)))
    }

    /// The two crashes before a read's last delivery were that read's too.
    fn take_back_last_strikes(&mut self) {
        for (call, caller) in std::mem::take(&mut self.last_blamed).into_iter().flatten() {
            for scope in Scope::around(&caller) {
                let Some(Record { strikes, burst, .. }) = self.records.get_mut(&(call.clone(), scope)) else {
                    continue;
                };
                let Strikes { firm, doubtful, provisional } = strikes;
                if let Some(count) = [provisional, doubtful, firm].into_iter().find(|count| **count > 0) {
                    *count -= 1;
                }
                burst.1 = burst.1.saturating_sub(1);
            }
        }
    }

    /// The crashes have gone on without those who were closed on weaker evidence. Their strikes stay.
    fn open_for_bystanders(&mut self, now: Instant) {
        let is_bystander =
            |scope: &Scope, record: &Record| matches!(scope, Scope::One(_)) && !record.was_alone;
        for (_, record) in self.records.iter_mut().filter(|((_, scope), record)| is_bystander(scope, record))
        {
            record.until = record.until.min(now);
        }
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.records.retain(|_, record| now < record.until + FORGOTTEN_AFTER);
        if self.records.len() > MAX_RECORDS {
            self.records.retain(|(_, scope), record| record.until > now || !matches!(scope, Scope::One(_)));
        }
    }
}

impl Suspect {
    fn key(&self) -> (String, Scope) {
        (self.call.clone(), Scope::One(self.caller.clone()))
    }

    fn has_ended(&self) -> bool {
        matches!(self.kind, SuspectKind::Ended | SuspectKind::LastRead)
    }
}

impl Strikes {
    /// A read that stays for its last delivery gets its strikes then, so the two kinds are not added.
    fn total(self) -> u32 {
        (self.firm + self.doubtful).max(self.provisional)
    }
}

impl Record {
    fn new(now: Instant) -> Self {
        Self {
            strikes: Strikes::default(),
            answers: 0,
            burst: (now, 0),
            first_culprit: CallerKey::Operator,
            has_several_culprits: false,
            was_alone: false,
            terms: 0,
            until: now,
        }
    }

    fn strike(&mut self, culprit: &Suspect, is_doubtful: bool, now: Instant) {
        if self.strikes.total() == 0 {
            (self.first_culprit, self.has_several_culprits) = (culprit.caller.clone(), false);
        }
        if now - self.burst.0 > BURST {
            self.burst = (now, 0);
        }
        let count = 1 + u32::from(culprit.kind == SuspectKind::LastRead);
        if culprit.kind == SuspectKind::FirstRead {
            self.strikes.provisional += count;
        } else if is_doubtful {
            self.strikes.doubtful += count;
        } else {
            self.strikes.firm += count;
            self.burst.1 += count;
        }
        self.answers = 0;
        self.has_several_culprits |= self.first_culprit != culprit.caller;
        self.until = self.until.max(now);
    }

    fn is_due(&self, scope: &Scope) -> bool {
        match scope {
            Scope::One(_) => self.strikes.total() >= STRIKES_FOR_ONE || self.burst.1 >= CRASHES_IN_BURST,
            Scope::Strangers | Scope::Everyone => {
                self.strikes.total() >= STRIKES_FOR_MANY && self.has_several_culprits
            }
        }
    }

    /// Its strikes stay, so that one more crash closes it again, for twice as long.
    fn close(&mut self, now: Instant) -> Instant {
        self.until = now + FIRST_TERM.saturating_mul(2_u32.saturating_pow(self.terms)).min(LONGEST_TERM);
        self.terms += 1;
        self.until
    }
}

#[cfg(test)]
mod tests;
