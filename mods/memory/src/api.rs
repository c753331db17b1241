//! What the mod registers: each verb as a tool and a route, the operator's routes, and the hooks.

use std::time::Duration;

use mod_sdk::{Access, Call, Caller, Hook, Host, Mod, Query, Result, Route, State, Tool, ToolUse, Verdict};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    access::{Memory, SharedMemory},
    runs::{Advice, Check, Decision, Report, Step},
    upkeep::{Import, Listing, Period, Prune},
};

const FLUSH_EVERY: Duration = Duration::from_secs(2);
/// Lets calls have their turns while many files are written.
const CATCH_UP_PAUSE: Duration = Duration::from_millis(100);
const UPKEEP_TIMEOUT: Duration = Duration::from_secs(600);
/// The host's own answers, which say nothing of the call.
const NOT_THE_CALLS_FAULT: [&str; 5] =
    ["blocked", "cancelled", "mod_unavailable", "overloaded", "outcome_unknown"];

/// What may happen if a verb is delivered twice.
#[derive(Clone, Copy, PartialEq)]
enum Repeat {
    OnlyReads,
    Harmless,
    CountsTwice,
}

pub fn app() -> Mod<SharedMemory> {
    let app = Mod::with_state(SharedMemory::open);
    let app = verb(app, "search", Repeat::OnlyReads, Memory::search);
    let app = verb(app, "capture", Repeat::Harmless, |memory, _, input| memory.capture(input));
    let app = verb(app, "resolve", Repeat::Harmless, |memory, _, input| memory.resolve(input));
    let app = verb(app, "promote", Repeat::Harmless, |memory, _, input| memory.promote(input));
    let app = verb(app, "feedback", Repeat::CountsTwice, |memory, _, input| memory.feedback(input));
    let app = verb(app, "start", Repeat::Harmless, Memory::start);
    let app = verb(app, "check", Repeat::Harmless, Memory::check);
    let app = verb(app, "record", Repeat::CountsTwice, Memory::record);
    let app = verb(app, "finish", Repeat::Harmless, Memory::finish);
    let prune = async |shared: State<SharedMemory>, input: Prune| {
        shared.with(move |memory| memory.prune(input.clone())).await
    };
    let import = async |shared: State<SharedMemory>, input: Import| {
        shared.with(move |memory| memory.import(input.clone())).await
    };
    let announce = async |shared: State<SharedMemory>, call: Call, step: Step| {
        let caller = call.caller().clone();
        shared.with(move |memory| memory.announce(&caller, step.clone())).await
    };
    app.register(Route::post("/prune", prune).timeout(UPKEEP_TIMEOUT))
        .register(Route::post("/import", import).idempotent(true).timeout(UPKEEP_TIMEOUT))
        .register(Route::post("/announce", announce).access(Access::Agent))
        .post("/reindex", async |shared: State<SharedMemory>| shared.with(Memory::reindex).await)
        .get("/usage", async |shared: State<SharedMemory>, Query(period): Query<Period>| {
            shared.with(move |memory| memory.usage(period.clone())).await
        })
        .get("/memories", async |shared: State<SharedMemory>, Query(listing): Query<Listing>| {
            shared.with(move |memory| memory.memories(&listing)).await
        })
        .get("/runs", async |shared: State<SharedMemory>, Query(listing): Query<Listing>| {
            shared.with(move |memory| memory.runs(&listing)).await
        })
        .register(Hook::before_tool(before).timeout(Duration::from_secs(2)))
        .register(Hook::after_tool(after).timeout(Duration::from_secs(2)))
        .task(flush_often)
        .on_deactivate(async |shared: State<SharedMemory>| shared.flush().await.map(drop))
}

fn verb<I, O>(
    app: Mod<SharedMemory>,
    name: &str,
    repeat: Repeat,
    work: fn(&mut Memory, &Caller, I) -> Result<O>,
) -> Mod<SharedMemory>
where
    I: Clone + DeserializeOwned + JsonSchema + Send + 'static,
    O: Serialize + Send + 'static,
{
    let handler = move |shared: State<SharedMemory>, call: Call, input: I| async move {
        let caller = call.caller().clone();
        shared.with(move |memory| work(memory, &caller, input.clone())).await
    };
    let tool = match (repeat, Tool::new(name, handler)) {
        (Repeat::OnlyReads, tool) => tool.read_only(),
        (Repeat::Harmless, tool) => tool.idempotent().destructive(false),
        (Repeat::CountsTwice, tool) => tool.destructive(false),
    };
    app.register(tool).register(
        Route::post(&format!("/{name}"), handler)
            .access(Access::Agent)
            .idempotent(repeat != Repeat::CountsTwice),
    )
}

async fn before(shared: State<SharedMemory>, host: Host, call: ToolUse) -> Result<Verdict> {
    if call.mod_id() == host.id() {
        return Ok(Verdict::Pass);
    }
    let check = move |memory: &mut Memory| {
        let mut step = as_step(&call)?;
        if let Some(announced) = memory.announcements.latest(call.caller(), &step.call()?.fingerprint) {
            step.origin = announced.origin;
        }
        memory.check(call.caller(), Check { step, ..Check::default() })
    };
    shared.with(check).await.map(verdict)
}

async fn after(shared: State<SharedMemory>, host: Host, call: ToolUse) -> Result<Verdict> {
    if call.mod_id() == host.id() {
        return Ok(Verdict::Pass);
    }
    let record = move |memory: &mut Memory| {
        let mut step = as_step(&call)?;
        if let Some(announced) = memory.announcements.take(call.caller(), &step.call()?.fingerprint) {
            step.origin = announced.origin;
        }
        if call.error_code().is_some_and(|code| NOT_THE_CALLS_FAULT.contains(&code.as_str())) {
            return Ok(Advice::default());
        }
        memory.record(call.caller(), Report { step, ok: !call.failed(), output: Some(call.text()) })
    };
    shared.with(record).await.map(verdict)
}

fn as_step(call: &ToolUse) -> Result<Step> {
    let tool = format!("{}__{}", call.mod_id(), call.tool());
    Ok(Step { tool, arguments: call.arguments()?, ..Step::default() })
}

fn verdict(Advice { decision, message, .. }: Advice) -> Verdict {
    match (decision, message) {
        (Decision::Block, Some(message)) => Verdict::Block(message),
        (Decision::Warn, Some(message)) => Verdict::Warn(message),
        _ => Verdict::Pass,
    }
}

async fn flush_often(shared: State<SharedMemory>) -> Result<()> {
    loop {
        let is_behind = shared.flush().await.unwrap_or_else(|error| {
            tracing::warn!("the counts of use were not written: {error}");
            false
        });
        tokio::time::sleep(if is_behind { CATCH_UP_PAUSE } else { FLUSH_EVERY }).await;
    }
}
