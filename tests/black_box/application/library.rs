use futures_util::StreamExt;
use modhost::{All, Chain, Change, First, Rollback, State, User};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;
use crate::{embedding::config, examples::example};

/// It has a field that the guard's `Issue` lacks.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Issue {
    id: u64,
    title: String,
    due: Option<u32>,
}

const BEFORE_SAVE: Chain<Issue> = Chain::new("issue.before_save").timeout(std::time::Duration::from_secs(60));

#[tokio::test]
async fn typed_points_run_and_a_mod_loses_no_field_that_it_does_not_know() {
    const OWNER: First<u32, String> = First::new("p");
    let place = Host::new();
    let host = modhost::Host::builder(config(&place)).point(BEFORE_SAVE).point(OWNER).start().await.unwrap();
    let (user, issue) = (User::new("u1"), |title: &str| Issue { id: 1, title: title.into(), due: Some(9) });
    assert_eq!(host.run(&BEFORE_SAVE, issue(" a ")).await.unwrap(), issue(" a "));
    assert_eq!(host.run(&OWNER, 1).await.unwrap(), None);
    assert_eq!(host.run(&All::<u32, u32>::new("q"), 1).await.unwrap_err().code(), "point_not_found");
    for package in
        [example("embed/mods/guard"), extender("m", 0, "(n, {caller}) => n ? caller.id ?? caller.kind : 0")]
    {
        host.enable(&host.install(place.write(package)).await.unwrap()).await.unwrap();
    }
    assert_eq!(host.as_user(&user).run(&BEFORE_SAVE, issue(" a ")).await.unwrap(), issue("a"));
    let error = host.run(&BEFORE_SAVE, issue("password")).await.unwrap_err();
    assert_eq!(error.rejection().unwrap().mod_id, "guard");
    assert_eq!(host.as_user(&user).run(&OWNER, 1).await.unwrap().unwrap(), "u1");
    assert_eq!(host.run(&OWNER, 1).await.unwrap().unwrap(), "application");
    assert_eq!(host.run(&OWNER, 0).await.unwrap_err().code(), "mod_error");
    host.shutdown().await;
    assert_eq!(host.run(&BEFORE_SAVE, issue("password")).await.unwrap_err().code(), "mod_unavailable");

    let place = Host::new();
    let other = modhost::Host::builder(config(&place)).point(Chain::<String>::new("issue.before_save"));
    let host = other.start().await.unwrap();
    let error = host.install(place.write(example("embed/mods/guard"))).await.unwrap_err();
    assert_has(error.message(), &["input: the application gives string, and the mod takes object"]);
    host.shutdown().await;
}

#[tokio::test]
async fn an_admin_page_needs_no_http() {
    let place = Host::new();
    let host = modhost::Host::builder(config(&place)).start().await.unwrap();
    let first =
        Package::unruly().services(&["events"]).with("settings", json!({"size": {"type": "integer"}}));
    let package = host.inspect(&place.write(first.clone())).await.unwrap();
    assert_eq!((&*package.id, package.new_permissions.len()), ("m", 1));
    assert!(host.mods().await.unwrap().is_empty());
    assert_eq!(host.install_with_consent(package).await.unwrap().state, State::Disabled);
    let mut changes = host.changes();
    host.enable("m").await.unwrap();
    assert_eq!(changes.next().await, Some(Change::Mod("m".into())));

    assert_eq!(host.set_setting("m", "size", "big").await.unwrap_err().code(), "invalid_arguments");
    host.set_setting("m", "size", 3).await.unwrap();
    assert_eq!(host.settings("m").await.unwrap()["size"].value, 3);
    assert!(host.unset_setting("m", "size").await.unwrap());
    host.set_secret("m", "key", "some-key").await.unwrap();
    assert!(host.secrets("m").await.unwrap()[0].set && host.clear_secret("m", "key").await.unwrap());
    host.set_policy("m", "replicas", 2).await.unwrap();
    assert!(host.policy("m").await.unwrap().iter().any(|field| field.key == "replicas" && field.value == 2));
    host.unset_policy("m", "replicas").await.unwrap();

    let second = place.write(first.release(2).services(&["events", "scheduler"]));
    assert_eq!(host.install(&second).await.unwrap_err().code(), "new_permissions");
    let package = host.inspect(&second).await.unwrap();
    assert_eq!(
        (package.permissions.len(), &*package.new_permissions[0]),
        (2, "use the host's service scheduler")
    );
    // What was shown is installed, whatever is in the folder by now.
    place.write(Package::unruly().release(3));
    assert_eq!(host.install_with_consent(package).await.unwrap().version.unwrap(), "2.0.0");
    assert_eq!(host.rollback("m", Rollback::default()).await.unwrap().version.unwrap(), "1.0.0");
    host.purge("m").await.unwrap();
    assert_eq!(host.status("m").await.unwrap_err().code(), "mod_not_found");
    host.shutdown().await;
    changes.count().await;
    assert_has(
        &place.cli(&["audit", "--mod", "m"]).stdout,
        &["install", "secrets.set", "rollback", "uninstall"],
    );
}
