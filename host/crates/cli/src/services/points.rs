//! `modhost points`.

use clap::Subcommand;
use modhost_common::error::Code;
use modhost_engine::{
    operations::points::verbs::{self, PointList, PointStatus, RunRequest, RunResult},
    supervisor::State,
};
use modhost_protocol::points::{DEFAULT_TIMEOUT_MS, OnFailure};

use super::print_table;
use crate::{
    Outcome,
    args::{AsUser, examples},
    client::{Call, Client, JSON},
    mods::tools::{json_argument, parsed_argument},
    terminal::{
        Cell, output,
        output::{CAUTION, DIM},
    },
};

#[derive(Subcommand)]
pub enum PointVerb {
    /// List the points, with the enabled mods that extend each, in order
    #[command(after_help = examples(&["modhost points list --json   # with their schemas"]))]
    List,
    /// Declare a point, or change it
    #[command(after_help = examples(&[r#"modhost points set issue.before_save '{"mode": "chain", "timeoutMs": 2000}'"#]))]
    Set {
        /// The point's name
        name: String,
        /// Its mode, and any of inputSchema, outputSchema, timeoutMs and onFailure; `-` reads standard input
        #[arg(value_name = "JSON")]
        declaration: String,
    },
    /// Remove a point that was declared that way
    #[command(after_help = examples(&["modhost points remove issue.before_save"]))]
    Remove {
        /// The point's name
        name: String,
    },
    /// Run a point, and print its output
    #[command(after_help = examples(&[r#"modhost points run issue.before_save '{"title": "Tea"}' --user u1 --claim tenant=red"#]))]
    Run {
        /// The point's name
        name: String,
        /// Its input; `-` reads it from standard input
        #[arg(value_name = "JSON", allow_negative_numbers = true)]
        input: String,
        #[command(flatten)]
        caller: AsUser,
    },
}

pub async fn run(client: &Client<'_>, verb: PointVerb) -> Outcome {
    match verb {
        PointVerb::List => {
            client.show(Call::to(verbs::LIST, []), |PointList { points }| print(points)).await.map(drop)
        }
        PointVerb::Set { name, declaration } => {
            let call = Call::to(verbs::DECLARE, [&name]).body(JSON, json_argument(declaration)?);
            client.show(call, |point| print(std::slice::from_ref(point))).await.map(drop)
        }
        PointVerb::Remove { name } => {
            if !client.ask(Call::to(verbs::REMOVE, [&name])).await?.existed {
                let error = Code::NotFound("point_not_found").because(format!("no point is named `{name}`"));
                return Err(error.fix("`modhost points list` shows the points").into());
            }
            output::note(&format!("Removed the point {name}."));
            Ok(())
        }
        PointVerb::Run { name, input, caller } => {
            let request = RunRequest { input: parsed_argument("the input", input)?, user: caller.user() };
            let print = |result: &RunResult| match result {
                RunResult::Output(output) => output::json(output.as_str()),
                RunResult::Outputs(outputs) => {
                    outputs.iter().flat_map(serde_json::to_string).for_each(|line| output::json(&line))
                }
            };
            client.show(Call::to(verbs::RUN, [&name]).json(&request).answered_with(), print).await.map(drop)
        }
    }
}

fn print(points: &[PointStatus]) {
    let row = |PointStatus { name, declaration, mods }: &PointStatus| {
        let named = mods.iter().map(|extender| match extender.state {
            State::Running | State::Idle | State::Stopped => extender.id.clone(),
            state => format!("{} ({})", extender.id, state.name()),
        });
        let mods = if mods.is_empty() {
            Cell::styled("none", DIM)
        } else {
            named.collect::<Vec<_>>().join(", ").into()
        };
        let Some(declared) = declaration else {
            return [name.into(), Cell::styled("not declared", CAUTION), "".into(), "".into(), mods];
        };
        let timeout = format!("{} ms", declared.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS));
        let on_failure = if declared.on_failure == OnFailure::Skip { "skip" } else { "reject" };
        [name.into(), declared.mode.name().into(), timeout.into(), on_failure.into(), mods]
    };
    print_table(
        ["POINT", "MODE", "TIMEOUT", "ON FAILURE", "MODS"],
        points.iter().map(row),
        "No point is declared.",
    );
    for PointStatus { name, mods, .. } in points {
        for extender in mods {
            extender
                .misfits
                .iter()
                .for_each(|why| output::warn(&format!("{} does not fit {name}: {why}", extender.id)));
        }
    }
}
