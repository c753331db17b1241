//! The service `operator`: the operator's name and time zone, for mods.

pub mod verbs;

use std::sync::Arc;

use async_trait::async_trait;
use modhost_common::error::{Code, Result};
use modhost_engine::{
    context::HostContext,
    engine::{HostService, MethodCall, Reply, reply, verb::Verbs},
};
use modhost_protocol::{
    services::{OperatorInfo, wire},
    text::excerpt,
};
use modhost_store::Store;

use crate::{
    preferences,
    preferences::{Preference, zone_named},
    scheduler::Scheduler,
};

const DEFAULT_NAME: &str = "Operator";
const MAX_NAME_BYTES: usize = 256;

pub struct OperatorInfoService {
    store: Store,
}

impl OperatorInfoService {
    pub fn new(context: &HostContext) -> Self {
        Self { store: context.store.clone() }
    }

    pub async fn operator(&self) -> Result<OperatorInfo> {
        let mut operator = OperatorInfo::default();
        operator.name =
            preferences::preference(&self.store, Preference::Name).await?.unwrap_or(DEFAULT_NAME.into());
        operator.timezone = preferences::timezone(&self.store).await?.iana_name().unwrap_or("UTC").into();
        Ok(operator)
    }

    /// An argument that is `None` is left unchanged, and a blank one is reset to its default.
    pub async fn set_operator(
        &self,
        scheduler: &Scheduler,
        name: Option<&str>,
        timezone: Option<&str>,
    ) -> Result<OperatorInfo> {
        let name = name.map(str::trim);
        let timezone = timezone.map(str::trim);
        if let Some(name) = name.filter(|name| name.len() > MAX_NAME_BYTES || name.contains(char::is_control))
        {
            return Err(Code::InvalidArguments
                .because(format!("`{}` cannot be the operator's name", excerpt(name)))
                .fix(format!("use one line of up to {MAX_NAME_BYTES} bytes")));
        }
        timezone.filter(|name| !name.is_empty()).map(zone_named).transpose()?;
        if let Some(name) = name {
            preferences::set_preference(&self.store, Preference::Name, name).await?;
        }
        if let Some(timezone) = timezone {
            preferences::set_timezone(&self.store, timezone).await?;
            scheduler.follow_timezone().await?;
        }
        self.operator().await
    }
}

#[async_trait]
impl HostService for OperatorInfoService {
    fn name(&self) -> Option<&str> {
        Some(modhost_protocol::services::wire::OPERATOR)
    }

    async fn call(self: Arc<Self>, call: MethodCall) -> Reply {
        match call.method.as_str() {
            wire::GET_OPERATOR => reply(self.operator().await?),
            _ => call.no_such_method(),
        }
    }

    fn verbs(&self) -> Verbs {
        verbs::verbs()
    }
}
