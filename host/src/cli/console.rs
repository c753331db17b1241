//! `modhost console`.

use axum::http::Method;

use super::{
    Outcome,
    client::{Call, Client},
    output,
};
use crate::{http::SignedOut, operator::ConsoleLink};

pub async fn run(client: &Client<'_>, signs_out: bool) -> Outcome {
    if signs_out {
        let SignedOut { ended } = client.ask(Call::new(Method::DELETE, &["console", "sessions"])).await?;
        output::note(&format!("Every browser is signed out. Sessions and links ended: {ended}."));
        return Ok(());
    }
    let print = |link: &ConsoleLink| {
        output::note("This link signs one browser in, within an hour:");
        output::print(output::one_line(&link.url));
    };
    client.show(Call::post(&["console", "links"]), print).await.map(drop)
}
