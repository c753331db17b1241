//! Stands in for a service that this build lacks, so that a mod that needs it is told why.

use std::sync::Arc;

use async_trait::async_trait;
use modhost_common::error::Error;
use modhost_engine::engine::{HostService, MethodCall, Provider, Reply};

pub(super) struct LeftOut {
    pub name: &'static str,
    pub feature: &'static str,
}

impl LeftOut {
    fn error(&self) -> Error {
        Error::left_out(&format!("the service `{}`", self.name), self.feature)
    }
}

#[async_trait]
impl HostService for LeftOut {
    fn name(&self) -> Option<&str> {
        Some(self.name)
    }

    fn provider(&self) -> Provider {
        Provider::LeftOut(self.error())
    }

    async fn call(self: Arc<Self>, _: MethodCall) -> Reply {
        Err(self.error().into())
    }
}
