//! A run's cycle: start, check before a tool, record after it, and finish.

use jiff::Timestamp;
use mod_sdk::{Caller, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    access::Memory,
    admission::Verification,
    call::{self, Call},
    failure,
    guard::{self, Finding, Pattern},
    ledger::{Action, Ledger},
    ledgers::{self, Listed},
    lessons::{self, Account, Candidate, Lesson},
    library::Kept,
    memories::{Outcome, Quoted, Results, quote, require},
    origin::{ANNOUNCEMENT_LASTS, Announcement, Origin},
    record::Kind,
    redaction,
    scope::Scope,
    text,
};

/// The runs that are about to call `finish`, the latest last. That call may reach another host.
const RUNS_SEARCHED: usize = 100;
const RECALLED_AT_START: usize = 5;

/// Begins a run, and returns the memories that bear on its task and its repository.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Start {
    /// Names the run. Without it, your session is the run.
    run: Option<String>,
    /// What is to be done.
    task: Option<String>,
    scope: Option<Scope>,
}

/// A tool call of a run.
#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct Step {
    pub run: Option<String>,
    pub tool: String,
    #[serde(default)]
    pub arguments: Value,
    pub scope: Option<Scope>,
    #[serde(flatten)]
    pub origin: Origin,
}

/// Asks whether a tool call is part of a loop, before it is made. Calls through modhost are checked already.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    #[serde(flatten)]
    pub step: Step,
    /// When a file in the worktree last changed, if you know.
    #[schemars(with = "Option<String>")]
    pub files_changed: Option<Timestamp>,
    /// Gives the decision alone, and counts nothing.
    #[serde(default)]
    pub dry_run: bool,
}

/// Says how a tool call ended, and returns any known fix for its failure. Calls through modhost are recorded already.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Report {
    #[serde(flatten)]
    pub step: Step,
    /// Whether it succeeded.
    pub ok: bool,
    /// What it printed, or its error.
    pub output: Option<String>,
}

/// Ends a run. If it was verified, its lessons are kept.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Finish {
    /// Without it: your session, or else your latest run in the scope's repository.
    run: Option<String>,
    scope: Option<Scope>,
    verification: Option<Verification>,
    /// Why its last failure happened.
    cause: Option<String>,
    /// What mended that.
    fix: Option<String>,
    lessons: Option<Vec<Lesson>>,
}

#[derive(Serialize)]
pub struct Started {
    run: String,
    #[serde(flatten)]
    known: Results,
    message: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    #[default]
    Pass,
    Warn,
    Block,
}

#[derive(Default, Serialize)]
pub struct Advice {
    pub decision: Decision,
    pattern: Option<Pattern>,
    /// For the agent, with any playbook quoted.
    pub message: Option<String>,
    playbook: Option<Quoted>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    pub verified: bool,
    replayed: bool,
    reason: Option<String>,
    pub lessons: Vec<Learnt>,
}

#[derive(Serialize, Deserialize)]
pub struct Learnt {
    kind: Kind,
    title: String,
    outcome: Outcome,
    id: Option<String>,
    reason: Option<String>,
}

/// Which run. Callers share none, whatever names they choose.
#[derive(Serialize, Deserialize)]
struct RunKey {
    name: String,
    agent: Option<String>,
    is_named: bool,
    hash: String,
}

/// The key in storage of the caller's runs that are about to finish.
fn finishing_key(caller: &Caller) -> String {
    format!("finishing/{}", text::digest(&[caller.id.as_deref().unwrap_or_default()]))
}

impl RunKey {
    fn of(caller: &Caller, run: Option<String>) -> Self {
        let run = run
            .filter(|run| !run.trim().is_empty() && Some(run) != caller.session.as_ref() && run != "default");
        let (is_named, name) = (run.is_some(), run.or(caller.session.clone()).unwrap_or("default".into()));
        let hash = text::digest(&[caller.id.as_deref().unwrap_or_default(), &name]);
        Self { name, agent: caller.id.clone(), is_named, hash }
    }
}

impl Memory {
    pub fn start(&mut self, caller: &Caller, Start { run, task, scope }: Start) -> Result<Started> {
        let (key, task) = (RunKey::of(caller, run), task.unwrap_or_default());
        let mut ledger = self.open_ledger(&key, None)?;
        ledger.scope = scope.map_or(ledger.scope, |scope| scope.cleaned());
        if !task.trim().is_empty() {
            ledger.task = text::one_line(&redaction::clean(&task, 300), 300);
        }
        self.save(&key, &mut ledger)?;
        let mut found =
            self.recall(&task, &ledger.scope, RECALLED_AT_START, |record| record.kind != Kind::Signal)?;
        let is_house_rule = |(id, Kept { record, .. }): &(&String, &Kept)| {
            record.kind == Kind::Rule
                && ledger.scope.repository.is_some()
                && record.scope.admits(&ledger.scope)
                && !found.iter().any(|known| known.id == **id)
        };
        let mut rules: Vec<_> = self.library.kept.iter().filter(is_house_rule).collect();
        rules.sort_by(|(_, a), (_, b)| b.record.confidence().total_cmp(&a.record.confidence()));
        found.extend(rules.into_iter().take(RECALLED_AT_START).map(|(id, kept)| Quoted::of(id, kept, None)));
        let message = (!found.is_empty()).then(|| quote(&found));
        let known = if found.is_empty() && task.is_empty() { Results::of(found) } else { self.show(found) };
        Ok(Started { run: key.name, known, message })
    }

    pub fn check(
        &mut self,
        caller: &Caller,
        Check { step, files_changed, dry_run }: Check,
    ) -> Result<Advice> {
        let call = step.call()?;
        let key = RunKey::of(caller, step.run);
        let mut ledger = self.open_ledger(&key, step.scope)?;
        if files_changed.is_some_and(|time| ledger.note_file_change(&call, time)) && !dry_run {
            self.save(&key, &mut ledger)?;
        }
        let Some(finding) = self.inspect(&key, &ledger, &call)? else { return Ok(Advice::default()) };
        let (decision, count, name) = match finding.blocks {
            true => (Decision::Block, &mut ledger.blocks, "blocked"),
            false => (Decision::Warn, &mut ledger.warnings, "warned"),
        };
        if dry_run {
            return Ok(Advice { decision, pattern: Some(finding.pattern), ..Advice::default() });
        }
        *count += 1;
        if finding.blocks {
            ledger.last_blocked = Some(call.summary);
        }
        self.usage.count(name);
        ledger.tell(&finding.key);
        self.save(&key, &mut ledger)?;
        let playbook =
            finding.error.map(|error| self.best_playbook(&error, &ledger.scope)).transpose()?.flatten();
        Ok(Advice::new(decision, Some(finding.pattern), &finding.message, playbook))
    }

    /// Other runs' ledgers are read only when this run's own shows a loop, so a healthy call does not pay for them.
    fn inspect(&self, key: &RunKey, ledger: &Ledger, call: &Call) -> Result<Option<Finding>> {
        let now = Timestamp::now();
        if guard::inspect(ledger, &[], call, now).is_none() {
            return Ok(None);
        }
        let mut others = Vec::new();
        for Listed { name, updated, .. } in ledgers::newest_first(&self.store, RUNS_SEARCHED)? {
            if name != key.hash && updated > now - guard::FORGOTTEN_AFTER {
                others.extend(ledgers::get(&self.store, &name)?.into_iter().flat_map(|other| other.actions));
            }
        }
        Ok(guard::inspect(ledger, &others, call, now))
    }

    pub fn announce(&mut self, caller: &Caller, step: Step) -> Result<Advice> {
        let fingerprint = step.call()?.fingerprint;
        let time = Timestamp::now();
        if fingerprint == Call::new("finish", &Value::Null, &Origin::default()).fingerprint {
            let key = RunKey::of(caller, step.run);
            let mut finishing = self.finishing(caller)?;
            finishing.push((RunKey { name: Ledger::of(&key).run, ..key }, time));
            self.store
                .put(&finishing_key(caller), &&finishing[finishing.len().saturating_sub(RUNS_SEARCHED)..]);
        } else {
            let agent = caller.id.clone().filter(|_| !caller.is_operator());
            self.announcements.add(Announcement { agent, fingerprint, origin: step.origin, time });
        }
        Ok(Advice::default())
    }

    pub fn record(&mut self, caller: &Caller, Report { step, ok, output }: Report) -> Result<Advice> {
        let call = step.call()?;
        let key = RunKey::of(caller, step.run);
        let mut ledger = self.open_ledger(&key, step.scope)?;
        let output = output.unwrap_or_default();
        let command = call::command_in(&step.arguments);
        let is_ok = ok && !command.is_some_and(|command| failure::is_hidden(&command, &output));
        let action = Action::new(call, is_ok, &output, Timestamp::now());
        let is_new = !ledger.actions.iter().any(|known| known.outcome == action.outcome);
        let mut playbook = None;
        if let Some(error) = &action.error {
            // A subagent does not read what its parent was told.
            let actor = action.call.origin.actor.as_deref().unwrap_or_default();
            let best = self.best_playbook(error, &ledger.scope)?;
            playbook = best.filter(|playbook| ledger.tell(&format!("{actor}{}", playbook.id)));
            if is_new || playbook.is_some() {
                self.show(playbook.iter().cloned().collect());
            }
        }
        ledger.add(action);
        self.save(&key, &mut ledger)?;
        let advice = |playbook| {
            Advice::new(
                Decision::Warn,
                None,
                "A failure like this one has been fixed before.",
                Some(playbook),
            )
        };
        Ok(playbook.map(advice).unwrap_or_default())
    }

    pub fn finish(
        &mut self,
        caller: &Caller,
        Finish { run, scope, verification, cause, fix, lessons }: Finish,
    ) -> Result<Receipt> {
        if lessons.as_ref().is_some_and(|lessons| lessons.len() > lessons::MAX_STATED) {
            let limit = lessons::MAX_STATED;
            return Err(Error::status(
                422,
                format!("nothing was kept; give at most {limit} `lessons` at a time"),
            ));
        }
        let announced = self.run_that_announced_finish(caller)?.filter(|_| run.is_none());
        let (key, scope) =
            (announced.unwrap_or(RunKey::of(caller, run)), scope.unwrap_or_default().cleaned());
        let latest =
            if key.is_named || caller.session.is_some() { None } else { self.latest_run(&key, &scope)? };
        let key = RunKey { hash: latest.unwrap_or(key.hash), ..key };
        let mut ledger =
            ledgers::get_to_change(&mut self.store, &key.hash)?.unwrap_or_else(|| Ledger::of(&key));
        ledger.scope = ledger.scope.or(&scope);
        // A name may be used for one task after another, so only what was done tells them apart.
        let done =
            ledger.actions.iter().flat_map(|action| [action.call.fingerprint.as_str(), &action.outcome]);
        let id = text::digest(&[key.hash.as_str(), &ledger.task].into_iter().chain(done).collect::<Vec<_>>());
        // A second finish with more to say is heard, and the run still counts once for each memory.
        let said = text::digest(&[&serde_json::json!([cause, fix, lessons]).to_string()]);
        let receipt_key = ledgers::receipt_key(&format!("{id}-{said}"));
        let receipt = match (
            self.store.get_to_change(&receipt_key)?,
            verification.as_ref().map_or(Err("there is none"), Verification::evidence),
        ) {
            (Some(receipt), _) => Receipt { replayed: true, ..receipt },
            // It stays open, so that it can be finished again with evidence.
            (None, Err(why)) => {
                return Ok(Receipt {
                    reason: Some(format!(
                        "nothing was learnt, since it has no verification that shows success: {why}"
                    )),
                    ..Receipt::default()
                });
            }
            (None, Ok(evidence)) => {
                let command = verification.as_ref().and_then(Verification::command).map(Into::into);
                let found = lessons::candidates(
                    &ledger,
                    Account { evidence, command, cause, fix, lessons: lessons.unwrap_or_default() },
                );
                let lessons =
                    found.into_iter().map(|candidate| self.learn(candidate, &id)).collect::<Result<_>>()?;
                let receipt = Receipt { verified: true, lessons, ..Receipt::default() };
                self.store.put(&receipt_key, &receipt);
                receipt
            }
        };
        ledger.receipt = Some(id);
        self.save(&key, &mut ledger).map(|()| receipt)
    }

    /// A coding agent does not know the name under which its hooks keep its run, so the hook says it beforehand.
    fn run_that_announced_finish(&mut self, caller: &Caller) -> Result<Option<RunKey>> {
        let mut finishing = if caller.session.is_none() { self.finishing(caller)? } else { Vec::new() };
        let latest = finishing.pop().inspect(|_| self.store.put(&finishing_key(caller), &finishing));
        Ok(latest.map(|(key, _)| key))
    }

    fn finishing(&mut self, caller: &Caller) -> Result<Vec<(RunKey, Timestamp)>> {
        let mut finishing: Vec<(RunKey, Timestamp)> =
            self.store.get_to_change(&finishing_key(caller))?.unwrap_or_default();
        finishing.retain(|(_, time)| *time > Timestamp::now() - ANNOUNCEMENT_LASTS);
        Ok(finishing)
    }

    fn latest_run(&self, key: &RunKey, scope: &Scope) -> Result<Option<String>> {
        let is_own = |listed: &Listed| {
            listed.name.len() == key.hash.len()
                && listed.agent == key.agent
                && (scope.repository.is_none() || listed.repository == scope.repository)
        };
        Ok(ledgers::newest_first(&self.store, RUNS_SEARCHED)?
            .into_iter()
            .find(is_own)
            .map(|listed| listed.name))
    }

    fn learn(
        &mut self,
        Candidate { record, is_inferred, dropped }: Candidate,
        receipt: &str,
    ) -> Result<Learnt> {
        let (kind, title) = (record.kind, record.title.clone());
        let better = self.same_error(&record, kind).next().filter(|_| is_inferred).map(|(id, _)| id.clone());
        let kept = match (&dropped, better) {
            (Some(_), _) => None,
            (None, Some(id)) => Some(self.reinforce(&id, "", Some(receipt))?),
            (None, None) => Some(self.keep(record, Some(receipt))?),
        };
        let (outcome, id) = kept.map_or((Outcome::Dropped, None), |kept| (kept.outcome, Some(kept.id)));
        Ok(Learnt { kind, title, outcome, id, reason: dropped })
    }

    /// What follows a finish is a new ledger.
    fn open_ledger(&mut self, key: &RunKey, scope: Option<Scope>) -> Result<Ledger> {
        let mut ledger = match ledgers::get_to_change(&mut self.store, &key.hash)? {
            Some(open @ Ledger { receipt: None, .. }) => open,
            finished => Ledger {
                scope: finished.map(|finished| finished.scope).unwrap_or_default(),
                ..Ledger::of(key)
            },
        };
        ledger.scope = scope.unwrap_or_default().cleaned().or(&ledger.scope);
        Ok(ledger)
    }

    fn save(&mut self, key: &RunKey, ledger: &mut Ledger) -> Result<()> {
        let before = std::mem::replace(&mut ledger.updated, Timestamp::now());
        if before != Timestamp::default() {
            ledgers::remove(&mut self.store, &key.hash, before);
        } else {
            self.usage.count("runs");
            if let Some(mut finished) = ledgers::get(&self.store, &key.hash)? {
                ledgers::remove(&mut self.store, &key.hash, finished.updated);
                ledgers::put_aside(&mut self.store, &key.hash, &mut finished);
            }
        }
        ledgers::put(&mut self.store, &key.hash, ledger);
        Ok(())
    }
}

impl Step {
    pub fn call(&self) -> Result<Call> {
        require("tool", &self.tool)?;
        Ok(Call::new(&self.tool, &self.arguments, &self.origin))
    }
}

impl Ledger {
    fn of(key: &RunKey) -> Self {
        Self {
            run: text::one_line(&redaction::clean(&key.name, 200), 200),
            agent: key.agent.clone(),
            started: Timestamp::now(),
            ..Self::default()
        }
    }
}

impl Advice {
    fn new(decision: Decision, pattern: Option<Pattern>, words: &str, playbook: Option<Quoted>) -> Self {
        let quoted = playbook.as_ref().map(|playbook| format!(" {}", quote(std::slice::from_ref(playbook))));
        Self { decision, pattern, message: Some(format!("{words}{}", quoted.unwrap_or_default())), playbook }
    }
}
