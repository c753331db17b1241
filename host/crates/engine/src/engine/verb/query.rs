//! The queries that verbs take.

use http::Uri;
use modhost_common::error::Result;
use modhost_protocol::services::Paging;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::{
    IntoParams,
    openapi::path::{Parameter, ParameterIn},
};

use super::body::invalid;

pub trait RequestQuery: Sized + Send + 'static {
    fn parse(uri: &Uri) -> Result<Self>;

    fn describe() -> Vec<Parameter>;
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
pub struct NoQuery {}

/// The query of a list that comes a page at a time.
pub struct Paged<F = NoQuery> {
    pub filter: F,
    pub paging: Paging,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct PageOptions {
    /// 50 without it, and 100 at most.
    limit: Option<u32>,
    /// The last page's `nextCursor`.
    cursor: Option<String>,
}

impl<T: DeserializeOwned + IntoParams + Send + 'static> RequestQuery for T {
    fn parse(uri: &Uri) -> Result<Self> {
        axum::extract::Query::try_from_uri(uri).map(|query| query.0).map_err(|why| invalid(&why.body_text()))
    }

    fn describe() -> Vec<Parameter> {
        T::into_params(|| Some(ParameterIn::Query))
    }
}

impl<F: RequestQuery> RequestQuery for Paged<F> {
    fn parse(uri: &Uri) -> Result<Self> {
        let filter = F::parse(uri)?;
        let PageOptions { limit, cursor } = PageOptions::parse(uri)?;
        let mut paging = Paging::default();
        paging.limit = limit;
        paging.cursor = cursor;
        Ok(Self { filter, paging })
    }

    fn describe() -> Vec<Parameter> {
        [F::describe(), PageOptions::describe()].concat()
    }
}
