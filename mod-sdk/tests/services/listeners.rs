use std::time::Duration;

use mod_sdk::{
    Call, Caller, CallerKind, Delivery, Hook, Listener, Mod, Path, Result, Timestamp, ToolUse, Value,
    Verdict, json, testing::TestHost,
};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Options {
    size: Option<u32>,
}

#[tokio::test]
async fn an_event_goes_to_the_first_subscription_that_matches() -> Result<()> {
    let app = Mod::new()
        .on_event("order.paid", async |total: u32| Ok(total))
        .on_event("order.*", async |call: Call| Ok(call.delivery().cloned()));
    let host = TestHost::start(app).await?;
    assert_eq!(host.emit("order.paid", 5).await?.json::<u32>()?, 5);
    assert_eq!(host.emit("order.paid", "five").await?.status(), 400);
    let got: Delivery = host.emit("order.sent", ()).delivery("e1", 2, Timestamp::UNIX_EPOCH).await?.json()?;
    assert_eq!((got.id.as_str(), got.name.as_str(), got.attempt), ("e1", "order.sent", 2));
    assert_eq!(host.emit("user.added", ()).await?.status(), 404);
    Ok(())
}

#[tokio::test]
async fn a_job_and_an_event_may_share_a_name_and_need_no_payload() -> Result<()> {
    let app = Mod::new().job("tidy", async |options: Options| Ok(options.size.unwrap_or(7)));
    let host = TestHost::start(app.on_event("tidy", async || Ok(0))).await?;
    assert_eq!((host.job("tidy", ()).await?.json()?, host.emit("tidy", ()).await?.json()?), (7, 0));
    Ok(())
}

#[tokio::test]
async fn a_hook_before_sees_the_call_and_its_agent() -> Result<()> {
    async fn describe(call: ToolUse) -> Result<Verdict> {
        let (Options { size }, Caller { id, session, .. }) = (call.arguments()?, call.caller());
        Ok(Verdict::Warn(json!([call.mod_id(), call.tool(), size, id, session]).to_string()))
    }

    let host = TestHost::start(Mod::new().before_tool(describe)).await?;
    let mut agent = Caller::new(CallerKind::Agent).with_id("ada");
    agent.session = Some("s1".into());
    let verdict: Verdict =
        host.before_tool("files", "cut", json!({"size": 3})).caller(agent).await?.json()?;
    assert_eq!(verdict, Verdict::Warn(r#"["files","cut",3,"ada","s1"]"#.into()));
    assert_eq!(host.before_tool("files", "cut", json!({"size": "big"})).await?.status(), 500);
    assert_eq!(host.after_tool("files", "cut", json!({}), Ok(Value::Null)).await?.status(), 404);
    Ok(())
}

#[tokio::test]
async fn a_hook_after_can_only_warn() -> Result<()> {
    let judge =
        async |call: ToolUse| Ok(if call.failed() { Verdict::Block(call.text()) } else { Verdict::Pass });
    let host = TestHost::start(Mod::new().after_tool(judge)).await?;
    for (outcome, expected) in [(Ok(json!(1)), Verdict::Pass), (Err("full"), Verdict::Warn("full".into()))] {
        assert_eq!(host.after_tool("m", "t", json!({}), outcome).await?.json::<Verdict>()?, expected);
    }
    let silent = TestHost::start(Mod::new().after_tool(async || Ok(()))).await?;
    assert_eq!(silent.after_tool("m", "t", json!({}), Err("full")).await?.json::<Verdict>()?, Verdict::Pass);
    Ok(())
}

#[tokio::test]
async fn a_handler_that_does_not_suit_its_place_fails_activation() {
    let (pass, nothing) = (async || Ok(Verdict::Pass), async || Ok(()));
    for (app, expected) in [
        (Mod::new().job("j", async |_: Path<u32>| Ok(())), "job j: its handler can take only"),
        (Mod::new().on_event("e", async |_: ToolUse| Ok(())), "event e: its handler can take only"),
        (Mod::new().after_tool(async |_: Value| Ok(())), "after_tool: its handler can take only `ToolUse`"),
        (Mod::new().get("/", async |_: ToolUse| Ok(())), "only hooks have"),
        (Mod::new().tool("t", async |_: ToolUse| Ok(())), "only hooks have"),
        (Mod::new().before_tool(pass).before_tool(pass), "one such hook"),
        (Mod::new().job("j", nothing).job("j", nothing), "another has this name"),
        (Mod::new().job("j*", nothing), "a name is 1 to 128"),
        (Mod::new().register(Listener::job("j", nothing).timeout(Duration::ZERO)), "`timeoutMs` must be"),
        (Mod::new().register(Hook::before_tool(pass).timeout(Duration::from_secs(6))), "from 1 to 5000"),
        (Mod::new().register(Hook::after_tool(nothing).block_on_failure()), "cannot be blocked"),
    ] {
        let error = TestHost::start(app).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
