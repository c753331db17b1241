//! A run's cycle: start, check before a tool, record after it, and finish.

use jiff::Timestamp;
use mod_sdk::{Caller, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    admission::Verification,
    desk::Memory,
    guard::{self, Pattern},
    ledger::{Action, Call, Ledger},
    lessons::{self, Account, Candidate, Lesson},
    library::Kept,
    memories::{Outcome, Quoted, Results, quote, require},
    record::Kind,
    redaction,
    scope::Scope,
    text,
};

pub const LEDGERS: &str = "runs";
const RECEIPTS: &str = "receipts";
const RUNS_SEARCHED: usize = 100;
const RECALLED_AT_START: usize = 5;

/// Begins a run, and returns the memories that bear on its task and its repository.
#[derive(Deserialize, JsonSchema)]
pub struct Start {
    /// Names the run. Without it, your session is the run.
    run: Option<String>,
    /// What is to be done.
    task: Option<String>,
    scope: Option<Scope>,
}

/// Asks whether a tool call is part of a loop, before it is made. Calls through modhost are checked already.
#[derive(Deserialize, JsonSchema)]
pub struct Check {
    pub run: Option<String>,
    pub tool: String,
    #[serde(default)]
    pub arguments: Value,
    pub scope: Option<Scope>,
}

/// Says how a tool call ended, and returns any known fix for its failure. Calls through modhost are recorded already.
#[derive(Deserialize, JsonSchema)]
pub struct Report {
    #[serde(flatten)]
    pub call: Check,
    /// Whether it succeeded.
    pub ok: bool,
    /// What it printed, or its error.
    pub output: Option<String>,
}

/// Ends a run. If it was verified, its lessons are kept.
#[derive(Deserialize, JsonSchema)]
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
struct RunKey {
    name: String,
    agent: Option<String>,
    is_named: bool,
    hash: String,
}

impl RunKey {
    fn of(caller: &Caller, run: Option<String>) -> Self {
        let run = run
            .filter(|run| !run.trim().is_empty() && Some(run) != caller.session.as_ref() && run != "default");
        let (is_named, name) = (run.is_some(), run.or(caller.session.clone()).unwrap_or("default".into()));
        let hash = text::digest(&[caller.id.as_deref().unwrap_or_default(), &name]);
        Self { name, agent: caller.id.clone(), is_named, hash }
    }

    fn file(&self) -> String {
        format!("{}.json", self.hash)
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

    pub fn check(&mut self, caller: &Caller, Check { run, tool, arguments, scope }: Check) -> Result<Advice> {
        require("tool", &tool)?;
        let key = RunKey::of(caller, run);
        let mut ledger = self.open_ledger(&key, scope)?;
        let Some(finding) = guard::inspect(&ledger, &Call::new(&tool, &arguments), Timestamp::now()) else {
            return Ok(Advice::default());
        };
        let (decision, count, name) = match finding.blocks {
            true => (Decision::Block, &mut ledger.blocks, "blocked"),
            false => (Decision::Warn, &mut ledger.warnings, "warned"),
        };
        *count += 1;
        self.usage.count(name);
        ledger.tell(&finding.key);
        self.save(&key, &mut ledger)?;
        let playbook =
            finding.error.map(|error| self.best_playbook(&error, &ledger.scope)).transpose()?.flatten();
        Ok(Advice::new(decision, Some(finding.pattern), &finding.message, playbook))
    }

    pub fn record(
        &mut self,
        caller: &Caller,
        Report { call: Check { run, tool, arguments, scope }, ok, output }: Report,
    ) -> Result<Advice> {
        require("tool", &tool)?;
        let key = RunKey::of(caller, run);
        let mut ledger = self.open_ledger(&key, scope)?;
        let action =
            Action::new(Call::new(&tool, &arguments), ok, &output.unwrap_or_default(), Timestamp::now());
        let is_new = !ledger.actions.iter().any(|known| known.outcome == action.outcome);
        let mut playbook = None;
        if let Some(error) = &action.error {
            playbook = self.best_playbook(error, &ledger.scope)?.filter(|playbook| ledger.tell(&playbook.id));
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
        let (key, scope) = (RunKey::of(caller, run), scope.unwrap_or_default().cleaned());
        let latest =
            if key.is_named || caller.session.is_some() { None } else { self.latest_run(&key, &scope)? };
        let key = RunKey { hash: latest.unwrap_or(key.hash), ..key };
        let mut ledger =
            self.data.folder(LEDGERS)?.read_json(&key.file()).unwrap_or_else(|| Ledger::of(&key));
        ledger.scope = ledger.scope.or(&scope);
        // A name may be used for one task after another, so only what was done tells them apart.
        let done =
            ledger.actions.iter().flat_map(|action| [action.call.fingerprint.as_str(), &action.outcome]);
        let id = text::digest(&[key.hash.as_str(), &ledger.task].into_iter().chain(done).collect::<Vec<_>>());
        // A second finish with more to say is heard, and the run still counts once for each memory.
        let said = text::digest(&[&serde_json::json!([cause, fix, lessons]).to_string()]);
        let (receipts, file) = (self.data.folder(RECEIPTS)?, format!("{id}-{said}.json"));
        let receipt = match (
            receipts.read_json(&file),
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
                receipts.write_json(&file, &receipt)?;
                receipt
            }
        };
        ledger.receipt = Some(id);
        self.save(&key, &mut ledger).map(|()| receipt)
    }

    /// A coding agent does not know the name under which its hooks keep its run.
    fn latest_run(&self, key: &RunKey, scope: &Scope) -> Result<Option<String>> {
        let folder = self.data.folder(LEDGERS)?;
        let mut names = folder.names(".json")?;
        names.retain(|name| name.len() == key.file().len());
        names.sort_by_cached_key(|name| std::cmp::Reverse(folder.modified(name)));
        let is_own = |ledger: Ledger| {
            ledger.agent == key.agent
                && (scope.repository.is_none() || ledger.scope.repository == scope.repository)
        };
        let found =
            names.into_iter().take(RUNS_SEARCHED).find(|name| folder.read_json(name).is_some_and(is_own));
        Ok(found.map(|name| name.trim_end_matches(".json").into()))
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
    fn open_ledger(&self, key: &RunKey, scope: Option<Scope>) -> Result<Ledger> {
        let mut ledger = match self.data.folder(LEDGERS)?.read_json(&key.file()) {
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
        if std::mem::replace(&mut ledger.updated, Timestamp::now()) == Timestamp::default() {
            self.usage.count("runs");
            // A finished run of the same name stays for the dashboard.
            let folder = self.data.folder(LEDGERS)?;
            _ = folder.move_to(&key.file(), &folder);
        }
        Ok(self.data.folder(LEDGERS)?.write_json(&key.file(), ledger)?)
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
