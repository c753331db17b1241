//! What a browser is served: the web console with its sessions, and the frames in which mods' own pages run, in the
//! console and in an application's pages.
//!
//! This crate is a part of [`modhost`](https://docs.rs/modhost), and has no stable API of its own.

pub mod pages;
pub mod sessions;
mod slots;

use std::sync::Arc;

use async_trait::async_trait;
use axum::Router;
use modhost_common::error::Result;
use modhost_engine::{
    context::HostContext,
    engine::{Engine, HostService, TokenHolder, verb::Verbs},
};

use self::{sessions::Sessions, slots::Surveys};

pub struct Console {
    sessions: Arc<Sessions>,
}

/// Mods' panels in the application's pages. Every build has it.
#[derive(Default)]
pub struct Slots {
    surveys: Surveys,
}

impl HostService for Slots {
    fn users_router(&self, engine: &Engine) -> Router {
        pages::application::router(engine.clone())
    }
}

impl Console {
    pub fn new(context: &HostContext) -> Self {
        Self { sessions: Sessions::new(context) }
    }
}

#[async_trait]
impl HostService for Console {
    fn verbs(&self) -> Verbs {
        sessions::verbs::verbs().and(slots::verbs::verbs())
    }

    fn router(&self, engine: &Engine) -> Router {
        pages::router(engine.clone())
    }

    async fn prepare(&self, engine: &Engine) -> Result<()> {
        // Hosts of a fleet that each keep a token in a file would sign each other's operators out at every start.
        if engine.store().is_fleet() && engine.config().operator_token.is_none() {
            return Ok(());
        }
        self.sessions.sign_out_if_token_changed(engine.operator_token()).await
    }

    fn token_holder(self: Arc<Self>, token: &str) -> Option<Box<dyn TokenHolder>> {
        self.sessions.holder_of(token)
    }

    fn finds_token_in(&self, text: &str) -> bool {
        self.sessions.finds_token_in(text)
    }
}
