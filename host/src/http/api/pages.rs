//! Lists that come a page at a time.

use axum::{extract::FromRequestParts, http::request::Parts};
use modhost_protocol::services::Paging;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::extract::Query;
use crate::{
    error::{Error, Result},
    http::App,
};

pub struct Paged(pub Paging);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageOptions {
    /// 50 without it, and 100 at most.
    limit: Option<u32>,
    /// The last page's `nextCursor`.
    cursor: Option<String>,
}

/// A page of what mods also read, in the shapes that they get.
#[derive(ToSchema)]
#[schema(as = Page, rename_all = "camelCase")]
#[expect(dead_code, reason = "it only describes the protocol's type")]
pub struct AnyPage {
    #[schema(value_type = Vec<Object>)]
    items: (),
    next_cursor: Option<String>,
}

impl FromRequestParts<App> for Paged {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let (Query(PageOptions { limit, cursor }), mut paging) =
            (Query::from_request_parts(parts, app).await?, Paging::default());
        (paging.limit, paging.cursor) = (limit, cursor);
        Ok(Self(paging))
    }
}
