//! The test host reads its manifest's place from the environment, so this test has a process of its own.

use mod_sdk::{Host, Mod, Result, Value, services::Paging, testing::TestHost};

async fn codes(host: Host) -> Result<Value> {
    host.operator().get().await?;
    let refusals = [
        host.agents().list(Paging::default()).await.err(),
        host.service("shop").call::<Value>("buy", ()).await.err(),
    ];
    Ok(refusals
        .iter()
        .flatten()
        .map(|error| format!("{}: {error}", error.code().unwrap_or_default()))
        .collect())
}

#[test]
fn an_undeclared_service_is_refused_with_the_permissions_name() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let manifest =
        r#"{"id": "m", "name": "M", "server": "bin/m", "permissions": {"services": ["operator"]}}"#;
    std::fs::write(folder.path().join("mod.json"), manifest)?;
    // SAFETY: this is the only test here, and it has started no thread yet.
    unsafe { std::env::set_var("CARGO_MANIFEST_DIR", folder.path()) };

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let [agents, shop]: [String; 2] =
            TestHost::start(Mod::new().get("/", codes)).await?.get("/").await?.json()?;
        assert!(
            agents.starts_with("permission_denied: `agents.list` needs the permission `agents`"),
            "{agents}"
        );
        assert!(shop.starts_with("permission_denied: `shop.buy` needs the permission `shop`"), "{shop}");

        let app =
            Mod::new().job("j", async || Ok(())).on_event("e", async || Ok(())).after_tool(async || Ok(()));
        let error = TestHost::start(app).await.err().ok_or("it started")?.to_string();
        for name in ["scheduler", "events", "hooks"] {
            assert!(error.contains(&format!("the permission `{name}`")), "{error}");
        }
        Ok(())
    })
}
