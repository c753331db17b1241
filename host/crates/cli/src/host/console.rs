//! `modhost console`.

use modhost_console::sessions::{ConsoleLink, verbs as session_verbs, verbs::SignedOut};

use crate::{
    Outcome,
    client::{Call, Client},
    terminal::output,
};

pub async fn run(client: &Client<'_>, signs_out: bool) -> Outcome {
    if signs_out {
        let SignedOut { ended } = client.ask(Call::to(session_verbs::SIGN_ALL_OUT, [])).await?;
        output::note(&format!("Every browser is signed out. Sessions and links ended: {ended}."));
        return Ok(());
    }
    let print = |link: &ConsoleLink| {
        output::note("This link signs one browser in, within an hour:");
        output::print(output::one_line(&link.url));
    };
    client.show(Call::to(session_verbs::NEW_LINK, []), print).await.map(drop)
}
