//! `modhost tokens`.

use clap::Subcommand;
use jiff::{Span, Timestamp, ZonedDateTime};
use modhost_engine::{
    operations::tokens::{
        verbs as token_verbs,
        verbs::{IssuedToken, TokenList, TokenRequest},
    },
    operators::{Role, TokenInfo},
};

use crate::{
    Outcome,
    args::examples,
    client::{Call, Client},
    terminal::{
        Cell, Table, output,
        output::{BAD, DIM},
    },
};

#[derive(Subcommand)]
pub enum TokenVerb {
    /// Make a token for a named operator, and print it once
    #[command(after_help = examples(&["modhost tokens add on-call --role admin --expires 30d", "modhost tokens add prometheus --role metrics > metrics.token"]))]
    Add {
        /// The name by which the audit trail knows them
        name: String,
        /// `admin` may do all, `viewer` may only look, and `metrics` may only read /metrics
        #[arg(long, value_parser = parse_role)]
        role: Role,
        /// End it after a while, such as 12h or 30d [default: never]
        #[arg(long, value_name = "WHILE", value_parser = parse_milliseconds)]
        expires: Option<u64>,
    },
    /// List the named operators
    #[command(after_help = examples(&["modhost tokens list"]))]
    List,
    /// End a token, and the console's sessions that were opened with it
    #[command(after_help = examples(&["modhost tokens remove on-call"]))]
    Remove {
        /// The operator's name
        name: String,
    },
}

pub async fn run(client: &Client<'_>, verb: TokenVerb) -> Outcome {
    match verb {
        TokenVerb::Add { name, role, expires } => {
            let print = |IssuedToken { token, info }: &IssuedToken| {
                output::note(&format!(
                    "This is the token of {}, for MODHOST_TOKEN. It is not shown again.",
                    info.name
                ));
                output::print(output::one_line(token));
            };
            let request = TokenRequest { name, role, ttl_ms: expires };
            client.show(Call::to(token_verbs::ADD, []).json(&request), print).await?;
        }
        TokenVerb::List => _ = client.show(Call::to(token_verbs::LIST, []), print_tokens).await?,
        TokenVerb::Remove { name } => {
            client.ask(Call::to(token_verbs::REMOVE, [&name])).await?;
            output::note(&format!("The token of {name} has ended."));
        }
    }
    Ok(())
}

fn print_tokens(TokenList { tokens }: &TokenList) {
    if tokens.is_empty() {
        return output::note(
            "There are no named operators. Add one with `modhost tokens add NAME --role ROLE`.",
        );
    }
    let mut table = Table::with_header(&["NAME", "ROLE", "MADE", "EXPIRES"]);
    for TokenInfo { name, role, created_at, expires_at } in tokens {
        let expiry = match *expires_at {
            None => Cell::styled("never", DIM),
            Some(time) if time <= Timestamp::now() => {
                Cell::styled(format!("expired {}", output::when(time)), BAD)
            }
            Some(time) => output::when(time).into(),
        };
        table.row([name.into(), role.name().into(), output::when(*created_at).into(), expiry]);
    }
    table.print("");
}

fn parse_role(text: &str) -> Result<Role, String> {
    serde_json::from_value(text.into()).map_err(|_| "write admin, viewer or metrics".into())
}

fn parse_milliseconds(text: &str) -> Result<u64, String> {
    let now = ZonedDateTime::now();
    let end = text.parse::<Span>().ok().and_then(|span| now.checked_add(span).ok());
    let milliseconds = end.map(|end| end.timestamp().as_millisecond() - now.timestamp().as_millisecond());
    milliseconds
        .and_then(|milliseconds| u64::try_from(milliseconds).ok())
        .filter(|milliseconds| *milliseconds > 0)
        .ok_or_else(|| "write a while, such as 12h or 30d".into())
}
