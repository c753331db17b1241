//! Each case is a table: what happens, what the supervisor then does, and the state that operators see.

use std::{path::Path, sync::Arc, time::Duration};

use jiff::Timestamp;
use modhost_common::{
    config::{Config, LiveConfig},
    release::{Overrides, Provenance, Release},
    root::Root,
};
use modhost_protocol::ModId;
use modhost_sandbox::process::Exit;
use modhost_store::mods::FolderHome;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::Input::*;
use super::{Action, Event, Facts, InstanceEvent, ModState, Reading};
use crate::{
    dispatch::{CallerKey, LostCall, Tally, Verdict},
    instance::{Crash, InstanceSpec, RegistrationSource, Stop},
    supervisor::{
        observed::State::{self, *},
        plan::{Desired, Plan, PlanKey},
    },
};

#[derive(Clone, Copy, Debug)]
enum Input {
    /// The store has this release as the current one. One whose name starts with `new` is on probation.
    Enable(&'static str),
    /// The same, and the second release is to be tried.
    Upgrade(&'static str, &'static str),
    /// The store has returned to this release.
    TakenBack(&'static str),
    /// The same as `Enable`, and another host has its data folder.
    EnableElsewhere(&'static str),
    Disable,
    Activates(u64),
    Crashes(u64),
    IsKilled(u64),
    StrangerCrashes(u64),
    /// It loses a stranger's read for the second time.
    RedeliveryCrashes(u64),
    StrangersAnswered(u64),
    IsStuck(u64),
    /// So many more calls are answered, fail, and fail for strangers.
    Calls(u64, u64, u64),
    Stops(u64),
    Fenced(u64),
    /// The store has done what the last step asked of it.
    StoreAnswers,
    Milliseconds(u64),
    CallWaits,
    HasLease(bool),
    DatabaseIsDown(bool),
    ShutDown,
}

/// The input, the actions that matter, and the state afterwards.
type Row = (Input, &'static [&'static str], State);

struct Supervised {
    state: ModState,
    facts: Facts,
    manifest: Value,
    root: Root,
    generation: i64,
    asked: Option<Action>,
}

/// `manifest` has the fields that differ from the defaults.
fn check(host_id: Option<&str>, manifest: Value, rows: &[Row]) {
    let folder = tempfile::tempdir().expect("a folder");
    let mut supervised = Supervised::new(folder.path(), host_id, manifest);
    for (index, (input, actions, state)) in rows.iter().enumerate() {
        assert_eq!(supervised.take(*input), *actions, "row {index}: {input:?}");
        assert_eq!(supervised.state.observed().state, *state, "row {index}: {input:?}");
    }
}

fn id() -> ModId {
    ModId::from_name("notes").expect("a valid id")
}

impl Supervised {
    fn new(folder: &Path, host_id: Option<&str>, mut manifest: Value) -> Self {
        manifest["id"] = json!("notes");
        manifest["name"] = json!("Notes");
        manifest["command"] = json!(["notes"]);
        let now = Instant::now();
        let facts = Facts {
            now,
            time: Timestamp::UNIX_EPOCH,
            has_waiting_call: false,
            last_call: now,
            has_lease: false,
            is_outage: false,
            is_halted: false,
            tally: Tally::default(),
            must_yield: false,
            agent_instances: 0,
            is_watched: false,
        };
        let state = ModState::new(id(), LiveConfig::new(Config::new(folder)), host_id.map(Into::into), facts);
        Self { state, facts, manifest, root: Root::open(folder).expect("a root"), generation: 0, asked: None }
    }

    fn take(&mut self, input: Input) -> Vec<String> {
        let event = self.event_for(input);
        let mut described = Vec::new();
        for action in self.state.step(event, self.facts) {
            described.extend(describe(&action));
            if matches!(action, Action::RecordActivation { .. } | Action::DropCandidate { .. }) {
                self.asked = Some(action);
            }
        }
        self.facts.has_waiting_call = false;
        described
    }

    fn event_for(&mut self, input: Input) -> Event {
        match input {
            Enable(current) => return self.read(Some(current), None),
            Upgrade(current, candidate) => return self.read(Some(current), Some(candidate)),
            TakenBack(current) => {
                let Event::Read(mut reading) = self.read(Some(current), None) else { unreachable!() };
                reading.desired.as_mut().unwrap().taken_back =
                    self.state.serving_key().map(|key| key.digest.clone());
                return Event::Read(reading);
            }
            EnableElsewhere(current) => {
                let Event::Read(mut reading) = self.read(Some(current), None) else { unreachable!() };
                let desired = reading.desired.as_mut().unwrap();
                desired.folder = FolderHome::Pinned { mark: "1f".into(), host: "b".into() };
                desired.is_folder_elsewhere = true;
                return Event::Read(reading);
            }
            IsStuck(number) => return Event::Instance(number, InstanceEvent::Stuck(Verdict::default())),
            Calls(answered, failed, failed_in_doubt) => {
                self.facts.tally.answered += answered;
                self.facts.tally.failed += failed;
                self.facts.tally.failed_in_doubt += failed_in_doubt;
            }
            StrangersAnswered(count) => self.facts.tally.answered_strangers += count,
            Disable => return self.read(None, None),
            Activates(number) => {
                return Event::Instance(
                    number,
                    InstanceEvent::Ready(RegistrationSource::Recalled(Arc::default())),
                );
            }
            Crashes(number) | IsKilled(number) | StrangerCrashes(number) | RedeliveryCrashes(number) => {
                let crash = Crash {
                    may_be_from_outside: matches!(input, IsKilled(_)),
                    blame: Verdict {
                        culprit: matches!(input, StrangerCrashes(_)).then_some(CallerKey::Stranger(None)),
                        closure: None,
                    },
                    exit: Some(Exit { code: Some(1), signal: None }),
                    ..Crash::default()
                };
                let read = LostCall {
                    call: "GET /".into(),
                    request_id: String::new(),
                    delivery: 2,
                    is_strangers: true,
                };
                let lost = Vec::from_iter(matches!(input, RedeliveryCrashes(_)).then_some(read));
                return Event::Instance(number, InstanceEvent::Crashed(Box::new(crash), lost));
            }
            Stops(number) => {
                let stop = Stop { exit: Exit::default(), problems: Vec::new() };
                return Event::Instance(number, InstanceEvent::Stopped(Some(stop)));
            }
            Fenced(number) => return Event::Instance(number, InstanceEvent::Fenced),
            StoreAnswers => {
                return match self.asked.take().expect("the store was asked") {
                    Action::RecordActivation { plan, data_version } => {
                        Event::ActivationRecorded { plan, data_version, outcome: Ok(true) }
                    }
                    _ => Event::CandidateDropped(Ok(())),
                };
            }
            ShutDown => return Event::Closing,
            DatabaseIsDown(false) => {
                self.facts.is_outage = false;
                return Event::OutageEnded;
            }
            DatabaseIsDown(true) => self.facts.is_outage = true,
            Milliseconds(count) => self.facts.now += Duration::from_millis(count),
            CallWaits => self.facts.has_waiting_call = true,
            HasLease(has_lease) => self.facts.has_lease = has_lease,
        }
        Event::Tick
    }

    fn read(&mut self, current: Option<&str>, candidate: Option<&str>) -> Event {
        self.generation += 1;
        let current = current.map(|digest| self.plan(digest));
        let desired = Desired {
            generation: self.generation,
            is_installed: true,
            is_activated: true,
            data_version: current.as_ref().map(|plan| plan.spec.policy.data_version),
            current: current.map(Ok),
            candidate: candidate.map(|digest| (digest.into(), Ok(self.plan(digest)))),
            ..Desired::default()
        };
        Event::Read(Box::new(Reading { desired: Ok(desired), holder: None }))
    }

    fn plan(&self, digest: &str) -> Arc<Plan> {
        let manifest = self.manifest.to_string();
        let release =
            Release::load(&self.root, &id(), digest, &manifest, Provenance::default(), Overrides::default());
        let spec =
            InstanceSpec::new(Arc::new(release.expect("a valid manifest")), &self.state.config.get(), None);
        Arc::new(Plan {
            key: PlanKey { digest: digest.into(), epoch: 0 },
            spec: Arc::new(spec),
            keeps_folder: self.manifest["dataFolder"] == "kept",
            is_on_probation: digest.starts_with("new"),
        })
    }
}

fn describe(action: &Action) -> Option<String> {
    Some(match action {
        Action::Start { number, plan, .. } => format!("start {} as {number}", plan.key.digest),
        Action::RequestStop { number, request } => format!("{request:?} {number}"),
        Action::RouteCalls => "route calls".into(),
        Action::RecordCrash(_) => "record crash".into(),
        Action::RecordActivation { plan, .. } => format!("promote {}", plan.key.digest),
        Action::DropCandidate { digest } => format!("drop {digest}"),
        Action::EndProbation { digest, failure } => {
            format!("{} {digest}", if failure.is_some() { "fail" } else { "pass" })
        }
        _ => return None,
    })
}

#[test]
fn a_mod_starts_and_stops() {
    let rows: &[Row] = &[
        (Enable("v1"), &["start v1 as 1"], Starting),
        (Activates(1), &["route calls"], Running),
        (Milliseconds(60_000), &[], Running),
        (Disable, &["Stop 1"], Stopping),
        (Stops(1), &[], Disabled),
    ];
    check(None, json!({}), rows);
}

#[test]
fn crashes_back_off_until_the_mod_has_failed() {
    let rows: &[Row] = &[
        (Enable("v1"), &["start v1 as 1"], Starting),
        (Activates(1), &["route calls"], Running),
        (Crashes(1), &["record crash", "start v1 as 2"], Starting),
        (Crashes(2), &["record crash"], Backoff),
        (Milliseconds(499), &[], Backoff),
        (Milliseconds(1), &["start v1 as 3"], Starting),
        (Crashes(3), &["record crash"], Failed),
        (Milliseconds(299_999), &[], Failed),
        (Milliseconds(1), &["start v1 as 4"], Starting),
    ];
    check(None, json!({"restart": {"maxRestarts": 2, "minDelayMs": 500}}), rows);
}

#[test]
fn crashes_during_an_outage_are_forgotten_when_it_ends() {
    let rows: &[Row] = &[
        (Enable("v1"), &["start v1 as 1"], Starting),
        (DatabaseIsDown(true), &[], Starting),
        (Crashes(1), &["record crash", "start v1 as 2"], Starting),
        (Crashes(2), &["record crash"], Failed),
        (DatabaseIsDown(false), &["start v1 as 3"], Starting),
    ];
    check(None, json!({"restart": {"maxRestarts": 1}}), rows);
}

#[test]
fn an_upgrade_takes_the_calls_once_the_store_has_recorded_it() {
    let rows: &[Row] = &[
        (Enable("v1"), &["start v1 as 1"], Starting),
        (Activates(1), &["route calls"], Running),
        (Upgrade("v1", "v2"), &["start v2 as 2"], Running),
        (Activates(2), &["promote v2"], Running),
        (StoreAnswers, &["route calls", "Drain 1"], Running),
        (Stops(1), &[], Running),
    ];
    check(None, json!({}), rows);
}

#[test]
fn a_failed_upgrade_leaves_the_old_instance_alone() {
    let rows: &[Row] = &[
        (Enable("v1"), &["start v1 as 1"], Starting),
        (Activates(1), &["route calls"], Running),
        (Upgrade("v1", "v2"), &["start v2 as 2"], Running),
        (Crashes(2), &["record crash", "drop v2"], Running),
        (StoreAnswers, &[], Running),
    ];
    check(None, json!({}), rows);
}

#[test]
fn an_exclusive_mod_never_overlaps_and_comes_back_after_a_failed_upgrade() {
    let rows: &[Row] = &[
        (Enable("v1"), &["start v1 as 1"], Starting),
        (Activates(1), &["route calls"], Running),
        (Upgrade("v1", "v2"), &["HandOver 1"], Starting),
        (Stops(1), &["start v2 as 2"], Starting),
        (Crashes(2), &["record crash", "drop v2"], Starting),
        (StoreAnswers, &["start v1 as 3"], Starting),
        (Activates(3), &["route calls"], Running),
    ];
    check(None, json!({"exclusive": true}), rows);
}

#[test]
fn replicas_are_upgraded_only_when_all_have_activated() {
    let rows: &[Row] = &[
        (Enable("v1"), &["start v1 as 1", "start v1 as 2"], Starting),
        (Activates(1), &["route calls"], Running),
        (Activates(2), &["route calls"], Running),
        (Upgrade("v1", "v2"), &["start v2 as 3", "start v2 as 4"], Running),
        (Activates(3), &[], Running),
        (Activates(4), &["promote v2"], Running),
        (StoreAnswers, &["route calls", "Drain 1", "Drain 2"], Running),
    ];
    check(None, json!({"replicas": 2}), rows);
}

#[test]
fn an_idle_mod_stops_and_a_call_starts_it() {
    let rows: &[Row] = &[
        (Enable("v1"), &["start v1 as 1"], Starting),
        (Activates(1), &["route calls"], Running),
        (Milliseconds(4999), &[], Running),
        (Milliseconds(1), &["Drain 1"], Stopping),
        (Stops(1), &[], Idle),
        (CallWaits, &["start v1 as 2"], Starting),
    ];
    check(None, json!({"timeouts": {"idleMs": 5000}}), rows);
}

#[test]
fn a_singleton_runs_only_while_its_host_has_the_lease() {
    let rows: &[Row] = &[
        (Enable("v1"), &[], Starting),
        (HasLease(true), &["start v1 as 1"], Starting),
        (Activates(1), &["route calls"], Running),
        (HasLease(false), &["HandOver 1"], Starting),
        (Fenced(1), &[], Starting),
        (Milliseconds(60_000), &[], Starting),
        (HasLease(true), &["start v1 as 2"], Starting),
    ];
    check(Some("host-1"), json!({"singleton": true}), rows);
}

#[test]
fn a_mod_never_runs_without_its_kept_folder_and_fails_once_calls_have_waited_in_vain() {
    let rows: &[Row] = &[
        (Enable("v1"), &[], Starting),
        (HasLease(true), &["start v1 as 1"], Starting),
        (Activates(1), &["route calls"], Running),
        (EnableElsewhere("v1"), &["HandOver 1"], Starting),
        (Stops(1), &[], Starting),
        (Milliseconds(19_999), &[], Starting),
        (Milliseconds(1), &[], Failed),
        (Enable("v1"), &["start v1 as 2"], Starting),
    ];
    check(Some("host-1"), json!({"dataFolder": "kept"}), rows);
}

#[test]
fn a_host_that_shuts_down_restarts_nothing() {
    let rows: &[Row] = &[
        (Enable("v1"), &["start v1 as 1"], Starting),
        (Activates(1), &["route calls"], Running),
        (ShutDown, &["Finish 1"], Stopping),
        (Crashes(1), &["record crash"], Stopped),
    ];
    check(None, json!({}), rows);
}

#[test]
fn an_instance_that_answers_no_calls_is_replaced_however_often() {
    let rows: &[Row] = &[
        (Enable("v1"), &["start v1 as 1"], Starting),
        (Activates(1), &["route calls"], Running),
        (IsStuck(1), &["record crash", "Drain 1", "start v1 as 2"], Starting),
        (Activates(2), &["route calls"], Running),
    ];
    check(None, json!({"restart": {"maxRestarts": 0}}), rows);
}

/// `before` happens to v1, and `after` to the next release, whose first instance has the number 2.
fn check_probation(before: &[Row], after: &[Row]) {
    let start: &[Row] =
        &[(Enable("v1"), &["start v1 as 1"], Starting), (Activates(1), &["route calls"], Running)];
    let upgrade: &[Row] = &[
        (Upgrade("v1", "new"), &["start new as 2"], Running),
        (Activates(2), &["promote new"], Running),
        (StoreAnswers, &["route calls", "Drain 1"], Running),
        (Stops(1), &[], Running),
    ];
    check(
        None,
        json!({"restart": {"minDelayMs": 0, "maxRestarts": 3}}),
        &[start, before, upgrade, after].concat(),
    );
}

#[test]
fn a_release_that_crashes_twice_is_taken_back_and_one_that_lasts_passes() {
    let once: Row = (Crashes(2), &["record crash", "start new as 3"], Starting);
    check_probation(
        &[],
        &[
            once,
            (Crashes(3), &["record crash", "fail new"], Starting),
            (TakenBack("v1"), &["start v1 as 4"], Starting),
        ],
    );
    check_probation(
        &[],
        &[once, (Milliseconds(59_999), &[], Starting), (Milliseconds(1), &["pass new"], Starting)],
    );
}

#[test]
fn a_release_that_fails_clearly_more_calls_is_taken_back_with_calls_held() {
    let failed: Row = (Calls(0, 1, 0), &["fail new"], Running);
    check_probation(
        &[],
        &[(Calls(0, 4, 0), &[], Running), failed, (TakenBack("v1"), &["Drain 2", "start v1 as 3"], Starting)],
    );
    check_probation(&[(Calls(50, 50, 0), &[], Running)], &[(Calls(30, 69, 0), &[], Running), failed]);
}

#[test]
fn kills_count_only_once_the_mod_has_failed() {
    let rows: &[Row] = &[
        (IsKilled(2), &["record crash", "start new as 3"], Starting),
        (IsKilled(3), &["record crash", "start new as 4"], Starting),
        (IsKilled(4), &["record crash", "start new as 5"], Starting),
        (IsKilled(5), &["record crash", "fail new"], Failed),
    ];
    check_probation(&[], rows);
}

#[test]
fn strangers_undo_only_a_release_that_serves_nobody() {
    let first: Row = (StrangerCrashes(2), &["record crash", "start new as 3"], Starting);
    check_probation(
        &[],
        &[
            (Calls(1, 0, 99), &[], Running),
            first,
            (StrangerCrashes(3), &["record crash", "start new as 4"], Starting),
        ],
    );
    check_probation(&[], &[first, (StrangerCrashes(3), &["record crash", "fail new"], Starting)]);
    let outvoted: &[Row] = &[
        (StrangersAnswered(9), &[], Running),
        (Calls(0, 0, 8), &[], Running),
        (Calls(0, 0, 1), &["fail new"], Running),
    ];
    check_probation(&[], outvoted);
    let fatal_read: &[Row] = &[
        (Calls(1, 0, 0), &[], Running),
        (Crashes(2), &["record crash", "start new as 3"], Starting),
        (RedeliveryCrashes(3), &["record crash", "start new as 4"], Starting),
    ];
    check_probation(&[], fatal_read);
}

#[test]
fn a_release_is_compared_with_the_last_one_that_passed() {
    let rows: &[Row] = &[
        (Calls(0, 1, 0), &[], Running),
        (Upgrade("new", "newer"), &["start newer as 3"], Running),
        (Activates(3), &["promote newer"], Running),
        (StoreAnswers, &["route calls", "Drain 2"], Running),
        (Calls(0, 5, 0), &["fail newer"], Running),
        (TakenBack("new"), &["Drain 3", "start new as 4"], Starting),
        (Activates(4), &["route calls"], Running),
        (Calls(0, 5, 0), &["fail new"], Running),
    ];
    check_probation(&[], rows);
}
