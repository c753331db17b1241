//! The library with `default-features = false`. In any other build this does nothing.

use std::{fs, path::Path};

use modhost::{Config, Error, Host, MasterKeySource};
use serde_json::json;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // This must come first, which is why the test has a `main` of its own.
    modhost::init();
    if cfg!(any(feature = "keyring", feature = "mcp", feature = "postgres")) {
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(names_what_is_left_out_and_serves_the_rest(folder.path()))?;
    println!("the minimal library serves a mod, and names the features that it lacks");
    Ok(())
}

async fn names_what_is_left_out_and_serves_the_rest(folder: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let root = folder.join("root");
    let host = Host::builder(Config::new(&root)).start().await?;
    let id = host.install(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/python")).await?;
    host.enable(&id).await?;
    let counted = host.call_tool(&id, "count", json!({"text": "one two"})).await?;
    assert!(counted.as_json().contains('2'), "{counted:?}");

    let server = folder.join("server");
    fs::create_dir(&server)?;
    let manifest = json!({"id": "server", "name": "Server", "mcp": {"command": ["cat"]}});
    fs::write(server.join("mod.json"), manifest.to_string())?;
    let install_and_enable = async { host.enable(&host.install(&server).await?).await };
    assert_names(install_and_enable.await.err(), "mcp");
    host.shutdown().await;

    let mut on_postgres = Config::new(&root);
    on_postgres.database_url = Some("postgres://localhost/modhost?host=/nonexistent".into());
    assert_names(Host::builder(on_postgres).start().await.err(), "postgres");

    let mut in_keyring = Config::new(folder.join("other root"));
    in_keyring.master_key_source = MasterKeySource::Keyring;
    assert_names(Host::builder(in_keyring).start().await.err(), "keyring");

    // The refusals have left the root as it was.
    let host = Host::builder(Config::new(&root)).start().await?;
    let again = host.call_tool(&id, "count", json!({"text": "one two"})).await?;
    assert_eq!(again.as_json(), counted.as_json());
    host.shutdown().await;
    Ok(())
}

fn assert_names(error: Option<Error>, feature: &str) {
    let message = error.expect("it is refused").to_string();
    assert!(message.contains(&format!("Cargo feature `{feature}`")), "{message}");
}
