//! `modhost users`.

use clap::Subcommand;
use modhost_engine::operations::users::verbs::{self, Erased, IssuedToken, TokenRequest};

use crate::{
    Outcome,
    args::{claim_value, examples, parse_pair},
    client::{Call, Client},
    terminal::output,
};

#[derive(Subcommand)]
pub enum UserVerb {
    /// Print a token with which a user calls mods' routes
    #[command(after_help = examples(&["modhost users token u1 --claim tenant=red --minutes 10"]))]
    Token {
        /// The user's id
        user: String,
        /// One of their claims; the value is JSON, or else text
        #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair)]
        claim: Vec<(String, String)>,
        /// How long it lasts
        #[arg(long, value_name = "N", default_value_t = 60)]
        minutes: u32,
    },
    /// Delete a user's data and secrets from every mod, and end their tokens
    #[command(after_help = examples(&["modhost users erase u1"]))]
    Erase {
        /// The user's id
        user: String,
    },
}

pub async fn run(client: &Client<'_>, verb: UserVerb) -> Outcome {
    match verb {
        UserVerb::Token { user, claim, minutes } => {
            let claims = claim.into_iter().map(|(name, typed)| (name, claim_value(&typed))).collect();
            let request =
                TokenRequest { id: user, claims: Some(claims), ttl_ms: u64::from(minutes) * 60_000 };
            let call = Call::to(verbs::ISSUE_TOKEN, []).json(&request);
            client.show(call, |IssuedToken { token }| output::print(token)).await.map(drop)
        }
        UserVerb::Erase { user } => {
            let Erased { mods } = client.ask(Call::to(verbs::ERASE, [&user])).await?;
            output::note(&match mods.as_slice() {
                [] => "No mod had anything of that user's.".into(),
                mods => format!("Erased that user from {}.", mods.join(", ")),
            });
            Ok(())
        }
    }
}
