//! Guard: tidies an issue's title, and rejects one with a forbidden word. Its `order` is high, so that it sees what
//! other mods have written.

use mod_sdk::{Error, Host, Mod, Result, State, Watch};
use tracker_points::{BEFORE_SAVE, Issue};

type Forbidden = Watch<Vec<String>>;

fn main() {
    app().run()
}

fn app() -> Mod<Forbidden> {
    Mod::with_state(async |host: Host| Ok(host.settings().watch("forbidden"))).extend(BEFORE_SAVE, check)
}

async fn check(forbidden: State<Forbidden>, issue: Issue) -> Result<Issue> {
    let title = issue.title.to_lowercase();
    match forbidden.get().await?.iter().find(|word| title.contains(&word.to_lowercase())) {
        Some(word) => Err(Error::reject(format!("A title must not hold \"{word}\"."))),
        None => Ok(Issue { title: issue.title.trim().into(), ..issue }),
    }
}

#[cfg(test)]
mod tests {
    use mod_sdk::testing::TestHost;

    use super::*;

    #[tokio::test]
    async fn it_trims_a_title_and_rejects_a_forbidden_one() -> Result<()> {
        let host = TestHost::start(app()).await?;
        let save = |title: &str| host.run(&BEFORE_SAVE, Issue { id: 1, title: title.into() });
        assert_eq!(save(" Tea ").await?.json::<Issue>()?.title, "Tea");
        assert_eq!(save("My PASSWORD").await?.error(), Some("A title must not hold \"password\"."));
        Ok(())
    }
}
