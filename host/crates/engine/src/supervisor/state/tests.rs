//! Each case is a table: what happens, what the supervisor then does, and the state that operators see.

use std::{path::Path, sync::Arc, time::Duration};

use jiff::Timestamp;
use modhost_common::{
    config::Config,
    release::{Overrides, Provenance, Release},
    root::Root,
};
use modhost_protocol::ModId;
use modhost_sandbox::process::Exit;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::Input::*;
use super::{Action, Event, Facts, InstanceEvent, ModState, Reading};
use crate::{
    instance::{Crash, InstanceSpec, RegistrationSource, Stop},
    supervisor::{
        observed::State::{self, *},
        plan::{Desired, Plan, PlanKey},
    },
};

#[derive(Clone, Copy, Debug)]
enum Input {
    /// The store has this release as the current one.
    Enable(&'static str),
    /// The same, and the second release is to be tried.
    Upgrade(&'static str, &'static str),
    Disable,
    Activates(u64),
    Crashes(u64),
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
        };
        let state = ModState::new(id(), Arc::new(Config::new(folder)), host_id.map(Into::into), facts);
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
            Disable => return self.read(None, None),
            Activates(number) => {
                return Event::Instance(
                    number,
                    InstanceEvent::Ready(RegistrationSource::Recalled(Arc::default())),
                );
            }
            Crashes(number) => {
                let crash = Crash { exit: Some(Exit { code: Some(1), signal: None }), ..Crash::default() };
                return Event::Instance(number, InstanceEvent::Crashed(Box::new(crash), Vec::new()));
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
        let spec = InstanceSpec::new(Arc::new(release.expect("a valid manifest")), &self.state.config, None);
        Arc::new(Plan { key: PlanKey { digest: digest.into(), epoch: 0 }, spec: Arc::new(spec) })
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
fn a_host_that_shuts_down_restarts_nothing() {
    let rows: &[Row] = &[
        (Enable("v1"), &["start v1 as 1"], Starting),
        (Activates(1), &["route calls"], Running),
        (ShutDown, &["Stop 1"], Stopping),
        (Crashes(1), &["record crash"], Stopped),
    ];
    check(None, json!({}), rows);
}
