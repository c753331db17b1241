//! The agents and the operator, as mods see them.

use jiff::tz::TimeZone;
use modhost_protocol::{
    services::{Agent, OperatorInfo, Page, Paging},
    text::excerpt,
};

use super::{Hub, schedule};
use crate::{
    error::{Code, Result},
    store::{self, Preference},
};

const DEFAULT_NAME: &str = "Operator";
const MAX_NAME_BYTES: usize = 256;

impl Hub {
    pub(super) async fn agents(&self, paging: &Paging) -> Result<Page<Agent>> {
        let last = store::after_cursor(paging.cursor.as_deref(), String::new())?;
        let mut ids: Vec<_> =
            self.store.agents().await?.into_iter().map(|agent| agent.id).filter(|id| *id > last).collect();
        ids.sort();
        Ok(Page::cut(ids, paging.size(), store::cursor).map(|id| {
            let mut agent = Agent::default();
            agent.id = id;
            agent
        }))
    }

    /// The inner error is that there is no such agent.
    pub(super) async fn check_agent(&self, id: &str) -> Result<Result<()>> {
        let missing = || {
            Code::AgentNotFound
                .because(format!("no agent is named `{}`", excerpt(id)))
                .fix("`agents.list` gives their ids")
        };
        Ok(self.store.agents().await?.iter().any(|known| known.id == id).then_some(()).ok_or_else(missing))
    }

    pub async fn operator(&self) -> Result<OperatorInfo> {
        let mut operator = OperatorInfo::default();
        operator.name = self.store.preference(Preference::Name).await?.unwrap_or(DEFAULT_NAME.into());
        operator.timezone = self.timezone().await?.iana_name().unwrap_or("UTC").into();
        Ok(operator)
    }

    /// What is absent stays, and what is blank goes back to its default.
    pub async fn set_operator(&self, name: Option<&str>, timezone: Option<&str>) -> Result<OperatorInfo> {
        let (name, timezone) = (name.map(str::trim), timezone.map(str::trim));
        if let Some(name) = name.filter(|name| name.len() > MAX_NAME_BYTES || name.contains(char::is_control))
        {
            return Err(Code::InvalidArguments
                .because(format!("`{}` cannot be the operator's name", excerpt(name)))
                .fix(format!("use one line of up to {MAX_NAME_BYTES} bytes")));
        }
        timezone.filter(|name| !name.is_empty()).map(schedule::zone_named).transpose()?;
        for (which, value) in [(Preference::Name, name), (Preference::Timezone, timezone)] {
            if let Some(value) = value {
                self.store.set_preference(which, value).await?;
            }
        }
        if timezone.is_some() {
            self.follow_timezone().await?;
        }
        self.operator().await
    }

    /// The operator's, else this machine's if that has a name, else UTC.
    pub(super) async fn timezone(&self) -> Result<TimeZone> {
        let chosen =
            self.store.preference(Preference::Timezone).await?.and_then(|name| TimeZone::get(&name).ok());
        let system = || TimeZone::try_system().ok().filter(|zone| zone.iana_name().is_some());
        Ok(chosen.or_else(system).unwrap_or(TimeZone::UTC))
    }
}
