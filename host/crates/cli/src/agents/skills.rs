//! `modhost skills`.

use std::{fs, path::Path};

use modhost_agents::catalog::{
    skills::{
        LoadedSkill, Skill, Survey, document, folders, verbs as skill_verbs,
        verbs::{ForAgent, Labelling, SkillChange},
    },
    verbs as agent_verbs,
};
use modhost_common::error::{Code, Error, IoContext};
use modhost_protocol::shell::operand;
use serde_json::json;

use crate::{
    Outcome,
    args::SkillVerb,
    client::{Call, Client, MARKDOWN},
    mods::show,
    terminal::{
        Cell, Table, output,
        output::{CAUTION, DIM},
    },
};

const NAMED_FILES: usize = 20;

pub async fn run(client: &Client<'_>, verb: SkillVerb) -> Outcome {
    let (call, done) = match verb {
        SkillVerb::List { agent } => {
            return client
                .show(Call::to(skill_verbs::LIST_SKILLS, []).query(&ForAgent { agent }), print_skills)
                .await
                .map(drop);
        }
        SkillVerb::Show { id, agent } => {
            return client
                .show(Call::to(skill_verbs::SHOW_SKILL, [&id]).query(&ForAgent { agent }), print_skill)
                .await
                .map(drop);
        }
        SkillVerb::Import { path, assign, text_only } => {
            return import(client, &path, &assign, text_only).await;
        }
        SkillVerb::Remove { id } => (
            Call::to(skill_verbs::REMOVE_SKILL, [&id]).ignoring_answer(),
            format!("Removed {id} from the database."),
        ),
        SkillVerb::Assign(to) => (
            Call::to(skill_verbs::ASSIGN_SKILL, [&to.agent, &to.id]).ignoring_answer(),
            format!("Assigned {} to {}.", to.id, to.agent),
        ),
        SkillVerb::Unassign(to) => (
            Call::to(skill_verbs::UNASSIGN_SKILL, [&to.agent, &to.id]).ignoring_answer(),
            format!("{} is not assigned {}.", to.agent, to.id),
        ),
        SkillVerb::Label { id, label } => {
            // `none` is the only accepted word that is not a label, so it becomes `None`.
            let labelling = Labelling { label: serde_json::from_value(json!(label)).ok() };
            let call = Call::to(skill_verbs::LABEL_SKILL, [&id]).json(&labelling).ignoring_answer();
            (call, format!("The label of {id} is {label}."))
        }
    };
    client.ask(call).await.map(|_| output::note(&done))
}

async fn import(client: &Client<'_>, path: &Path, agents: &[String], text_only: bool) -> Outcome {
    let path = path.canonicalize().cannot("read", path)?;
    let inside = fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path());
    let file = inside.chain([path.clone()]).find(|file| folders::is_skill_file(file));
    let file = file.ok_or_else(|| {
        Code::InvalidArguments
            .because(format!("{} is no SKILL.md, and holds none", path.display()))
            .fix("name a skill's folder")
    })?;
    let id = file.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let beside = folders::files_beside(&file);
    if !beside.is_empty() {
        let more = beside
            .len()
            .checked_sub(NAMED_FILES)
            .filter(|more| *more > 0)
            .map(|more| format!("and {more} more"));
        let lost = beside.into_iter().take(NAMED_FILES).chain(more).collect::<Vec<_>>().join(", ");
        if !text_only {
            let fix =
                "to keep them, put its folder in the root's workspace/global/skills/; or add --text-only";
            return Err(Code::InvalidArguments
                .because(format!("the database holds only a skill's text, so these would be lost: {lost}"))
                .fix(fix)
                .into());
        }
        output::warn(&format!("these are not stored: {lost}"));
    }
    for agent in agents {
        client.ask_quietly(Call::to(agent_verbs::SHOW_AGENT, [agent])).await?;
    }
    let call = Call::to(skill_verbs::STORE_SKILL, [&id]).body(MARKDOWN, text_to_store(&file)?);
    let SkillChange { id, existed } = client.ask(call).await?;
    for agent in agents {
        client.ask_quietly(Call::to(skill_verbs::ASSIGN_SKILL, [agent, &id])).await?;
    }
    output::note(&match agents {
        _ if existed && agents.is_empty() => format!("Replaced {id}."),
        [] => format!("Stored {id}. An agent gets it with `modhost skills assign AGENT {}`.", operand(&id)),
        agents => format!("Stored {id}, and assigned it to {}.", agents.join(", ")),
    });
    Ok(())
}

/// Returns the file's bytes. The database does not hold `agents/openai.yaml`, so if that file keeps the skill from
/// the model, the restriction is written into the front matter.
fn text_to_store(file: &Path) -> Result<Vec<u8>, Error> {
    let bytes = fs::read(file).cannot("read", file)?;
    if folders::codex_allows_model(file) {
        return Ok(bytes);
    }
    let text = modhost_protocol::text::decode(&bytes).unwrap_or_default();
    match document::parse(&text) {
        Ok((metadata, _)) if metadata.is_model_invocable => {
            document::disable_model_invocation(&text).map(Into::into).ok_or_else(|| {
                Code::InvalidArguments
                    .because("agents/openai.yaml keeps this skill from the model, and would not be stored")
                    .fix("put `disable-model-invocation: true` into its front matter")
            })
        }
        _ => Ok(bytes),
    }
}

fn invoked_by(skill: &Skill) -> &'static str {
    match (skill.user_invocable, skill.model_invocable) {
        (true, true) => "both",
        (true, false) => "person",
        (false, true) => "model",
        (false, false) => "nobody",
    }
}

fn print_skills(Survey { skills, problems }: &Survey) {
    let mut table = Table::with_header(&["ID", "FROM", "STATE", "FOR", "DESCRIPTION"]);
    for skill in skills {
        let from = skill.mod_id.as_ref().map_or_else(|| show::word(&skill.source), |id| format!("mod {id}"));
        let description =
            modhost_protocol::text::shorten(skill.description.lines().next().unwrap_or_default(), 80);
        table.row(if skill.shadowed {
            [&*skill.id, &from, "shadowed", invoked_by(skill), &description]
                .map(|text| Cell::styled(text, DIM))
        } else {
            [
                (&skill.id).into(),
                from.into(),
                skill.label.map_or("in use".into(), |label| Cell::styled(show::word(&label), CAUTION)),
                invoked_by(skill).into(),
                description.into(),
            ]
        });
    }
    if skills.is_empty() {
        output::note(
            "There are no skills. Put a folder with a SKILL.md in the root's workspace/global/skills/.",
        );
    } else {
        table.print("");
    }
    problems.iter().for_each(|problem| output::warn(problem));
}

fn print_skill(skill: &LoadedSkill) {
    output::note(&format!("{} ({})", output::one_line(&skill.name), skill.version));
    output::print(output::plain(skill.body.trim_end()));
    if !skill.files.is_empty() {
        output::note(&format!("Files: {}", output::one_line(&skill.files.join(", "))));
    }
}
