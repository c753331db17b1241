//! The agents of people who sign in through the identity provider. Each gets one with their first request.

use std::sync::Arc;

use modhost_common::{
    error::{Code, Result},
    util::token,
};
use modhost_engine::{
    audit::{About, OK},
    identity::Person,
};
use modhost_protocol::{ModId, text::excerpt};

use super::{Agent, Catalog, GROUP_PREFIX, TOKEN_PREFIX, check_name, queries};

const MAX_NAME: usize = 40;
const HASH_DIGITS: usize = 8;

impl Catalog {
    pub async fn agent_of(&self, person: &Person) -> Result<Arc<Agent>> {
        let find = || self.snapshot.load().by_subject.get(&person.subject).cloned();
        let is_current = |agent: &Arc<Agent>| {
            let known = agent.record.person.as_ref();
            known.is_some_and(|known| known.groups == person.groups || known.groups_issued > person.issued_at)
        };
        // A token that was asked for without the groups would otherwise shed their approvals and limits.
        match find().filter(|_| !person.groups.is_empty()) {
            Some(agent) if is_current(&agent) => return Ok(agent),
            Some(_) => {}
            None => self.require_granted_group(person)?,
        }
        let change = async {
            // Another request of theirs may have been first.
            if find().is_none() {
                self.add_agent_for(person).await?;
            }
            queries::set_groups(&self.store, person).await
        };
        self.edit(change).await?;
        find().ok_or_else(|| Code::Conflict.because("the agent was removed as it was added").fix("try again"))
    }

    /// Without this, everyone whom the provider knows would get an agent.
    fn require_granted_group(&self, person: &Person) -> Result<()> {
        let snapshot = self.snapshot.load();
        let mut groups =
            person.groups.iter().filter_map(|name| snapshot.groups.get(&format!("{GROUP_PREFIX}{name}")));
        if groups.any(|group| !group.grants.is_empty()) {
            return Ok(());
        }
        let groups = excerpt(&Vec::from_iter(person.groups.iter().map(String::as_str)).join(", "));
        let why = if groups.is_empty() {
            "their token names no group".into()
        } else {
            format!("none of their groups is: {groups}")
        };
        Err(Code::Forbidden
            .because(format!("`{}` is granted nothing here, since {why}", person.name))
            .fix("the operator grants a group with `modhost grant group:NAME ID`"))
    }

    /// A person can often choose their name, so an agent that has it already is never taken for theirs.
    async fn add_agent_for(&self, person: &Person) -> Result<()> {
        let own =
            person.name.split('@').next().and_then(ModId::from_name).map_or("person".into(), String::from);
        let own: String = own.chars().take(MAX_NAME).collect();
        let distinct = format!("{own}-{}", &token::hash(&person.subject)[..HASH_DIGITS]);
        // Nobody is told this token, so the agent is reached only through the provider.
        let (_, hash) = token::generate(TOKEN_PREFIX);
        for name in [own, distinct].into_iter().filter(|name| check_name(name).is_ok()) {
            if queries::add_agent(&self.store, &name, &hash, Some(&person.subject)).await? {
                let about =
                    About { agent: Some(name), subject: Some(person.subject.clone()), ..About::default() };
                self.audit.record_own("agents.add", about, OK);
                return Ok(());
            }
        }
        Err(Code::Conflict
            .because(format!("the names for an agent of `{}` are taken", person.name))
            .fix("have the operator remove the agent that has their name"))
    }
}
