//! The verbs that declare and run extension points.

use axum::{Json, response::IntoResponse};
use modhost_common::error::Result;
use modhost_protocol::{
    Caller, CallerKind, ModId, RawJson, User,
    points::{Declaration, Mode},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{RefOr, Schema},
};

use crate::{
    engine::{
        Engine,
        verb::{Input, Raw, Verb, Verbs},
    },
    operations::{users::caller_of, values::verbs::Deleted},
    points::Point,
    request::{new_request, with_request_id},
    supervisor::State,
};

pub const LIST: Verb<0, PointList> = Verb::get("list_points", "points")
    .for_viewers()
    .summary("List the extension points, with the enabled mods that extend each.")
    .answers("The points");

pub const DECLARE: Verb<1, PointStatus, PointDeclaration> = Verb::put("declare_point", "points/{name}")
    .summary("Declare an extension point, or change it.")
    .answers("The point, once every host has it")
    .audit("points.set");

pub const REMOVE: Verb<1, Deleted> = Verb::delete("remove_point", "points/{name}")
    .summary("Remove an extension point.")
    .answers("Whether it was declared")
    .audit("points.remove");

pub const RUN: Verb<1, Raw, RunRequest> = Verb::post("run_point", "points/{name}/run")
    .summary("Run an extension point through the mods that extend it.")
    .answers_as::<RunResult>("`{output}`, or `{outputs}` for the mode `all`");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST, async |engine, _| Ok(PointList { points: super::list(&engine).await? }))
        .add(DECLARE, async |engine, Input { path: [name], body: PointDeclaration(declaration), .. }| {
            let point = tokio::task::spawn_blocking(|| Point::checked(name, declaration)).await??;
            engine.context().points.declare(&point).await?;
            super::status_of(&engine, &point.name).await
        })
        .add(REMOVE, async |engine, Input { path: [name], .. }| {
            Ok(Deleted { existed: engine.context().points.remove(&name).await? })
        })
        .add(RUN, run)
}

async fn run(engine: Engine, Input { path: [name], body, headers, .. }: Input<1, RunRequest>) -> Result<Raw> {
    let RunRequest { input, user } = body;
    let caller = user.as_ref().map_or(Ok(Caller::new(CallerKind::Application).into()), caller_of)?;
    let request = new_request(&engine.context().config, caller, None, &headers);
    let result = async {
        let point = engine.context().points.get(&name)?;
        let run = engine.begin_run(&point, &request)?;
        run.check_input(&input).await?;
        let mut outputs = run.outputs(input.clone(), |output| Ok(output.clone())).await?;
        let mut single = |otherwise| RunResult::Output(outputs.pop().map_or(otherwise, |(_, output)| output));
        Ok(match point.declaration.mode {
            Mode::Chain => single(input),
            Mode::First => single(RawJson::null()),
            Mode::All => {
                RunResult::Outputs(outputs.into_iter().map(|(id, output)| ModOutput { id, output }).collect())
            }
        })
    };
    Ok(Raw(with_request_id(result.await.map(|result| Json(result).into_response()), &request)))
}

#[derive(Serialize, Deserialize)]
pub struct PointDeclaration(pub Declaration);

impl PartialSchema for PointDeclaration {
    fn schema() -> RefOr<Schema> {
        DeclarationFields::schema()
    }
}

impl ToSchema for PointDeclaration {}

#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code, reason = "it only describes the protocol's type")]
struct DeclarationFields {
    /// `chain`, `first` or `all`.
    mode: String,
    input_schema: Option<Value>,
    /// For a chain, the input's by default.
    output_schema: Option<Value>,
    /// How long a run waits for each mod. 10,000 by default.
    timeout_ms: Option<u64>,
    /// `reject`, which is the default, or `skip`.
    on_failure: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PointList {
    pub points: Vec<PointStatus>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PointStatus {
    pub name: String,
    /// `null` if mods extend it and the application has not declared it.
    #[schema(value_type = Option<DeclarationFields>, inline)]
    pub declaration: Option<Declaration>,
    /// In the order in which they are called.
    pub mods: Vec<PointMod>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PointMod {
    pub id: String,
    pub order: i32,
    pub state: State,
    /// Where the mod's schemas differ from the point's.
    pub misfits: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RunRequest {
    #[schema(value_type = Value)]
    pub input: RawJson,
    /// `{id, claims?}`. Without it, the caller is the application.
    #[schema(value_type = Option<Object>)]
    pub user: Option<User>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RunResult {
    /// For the mode `first`, `null` if no mod gives one.
    #[schema(value_type = Value)]
    Output(RawJson),
    Outputs(Vec<ModOutput>),
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ModOutput {
    #[serde(rename = "mod")]
    #[schema(value_type = String)]
    pub id: ModId,
    #[schema(value_type = Value)]
    pub output: RawJson,
}
