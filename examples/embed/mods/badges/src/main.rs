//! Badges, a mod that builds on another: it marks the issues on which the user has a note in `sidebar`.

use mod_sdk::{Host, Mod, Result, json};
use tracker_points::{BADGES, Issue};

fn main() {
    app().run()
}

fn app() -> Mod {
    Mod::new().extend(BADGES, badge)
}

/// It names no user: `sidebar` is called as the user of this run.
async fn badge(host: Host, issue: Issue) -> Result<Option<String>> {
    let note: String = host.mods().call("sidebar", "note", json!({"issue": issue.id})).await?;
    Ok((!note.is_empty()).then(|| "noted".into()))
}

#[cfg(test)]
mod tests {
    use mod_sdk::{Caller, User, Value, testing::TestHost};

    use super::*;

    #[tokio::test]
    async fn only_a_user_with_a_note_sees_the_badge() -> Result<()> {
        let note = |caller: &Caller, _: Value| Ok(if caller.user() == Some("red/1") { "Mine" } else { "" });
        let host = TestHost::builder().tool_of("sidebar", "note", note).start(app()).await?;
        for (user, badge) in [("red/1", json!("noted")), ("red/2", Value::Null)] {
            let run = host.run(&BADGES, Issue { id: 1, title: "Tea".into() }).caller(User::new(user));
            assert_eq!(run.await?.json::<Value>()?, badge);
        }
        Ok(())
    }
}
