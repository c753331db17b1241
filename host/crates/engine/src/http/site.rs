//! Mods' own origins. Every path at such a name is the mod's, so none of the host's own pages is ever served there.

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use modhost_common::error::{Code, Result};
use modhost_protocol::text::excerpt;

use super::{App, Shared, mod_routes};

/// Marks a request for the site of the mod with this id.
#[derive(Clone)]
pub(super) struct Site(pub String);

impl Shared {
    /// Marks a request whose `Host` names a site, and returns whether it does.
    pub(super) fn mark_site<B>(&self, request: &mut http::Request<B>) -> Result<bool> {
        let Some((id, is_configured)) = self.engine.origin_policy().site_in(request.headers()) else {
            return Ok(false);
        };
        if self.engine.dispatcher()?.for_mod(&id).is_ok_and(|mod_dispatcher| mod_dispatcher.view().has_site) {
            request.extensions_mut().insert(Site(id));
            return Ok(true);
        }
        // Other names under `localhost` may be the operator's own for this host, with its mods' routes under `/api/mods/`.
        if !is_configured
            && (request.uri().path() != "/"
                || self.engine.origin_policy().check_host(request.headers()).is_ok())
        {
            return Ok(false);
        }
        Err(Code::RouteNotFound
            .because(format!("there is no site `{}`", excerpt(&id)))
            .fix("a site needs an enabled mod with that id, and with `permissions.site`"))
    }
}

/// For a router, in front of all its routes.
pub(super) async fn before_routes(State(app): State<App>, mut request: Request, next: Next) -> Response {
    match app.mark_site(&mut request) {
        Ok(true) => mod_routes::routed(State(app), request).await,
        Ok(false) => next.run(request).await,
        Err(error) => error.into_response(),
    }
}
