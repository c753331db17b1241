//! The operator's connections to models, and which of them a request gets.

use modhost_common::error::{Code, Error, Result};
use modhost_protocol::{
    services::{ModelInfo, ModelRequest, Page, Paging, check_name},
    text::{excerpt, nearest},
};
use modhost_store::database::columns::{after_cursor, cursor};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Models, adapters, adapters::Connection, queries, queries::ConnectionRecord};
use crate::labels::check_label;

const MAX_MODELS: usize = 1000;

/// What is absent stays as it is.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ConnectionChange {
    /// `openai-chat`, `openai-responses`, `anthropic`, or one of the application's. A new connection needs it.
    pub adapter: Option<String>,
    /// The API's base, such as `http://127.0.0.1:11434/v1`. Without it, the provider's own.
    pub url: Option<String>,
    /// Empty removes it.
    pub key: Option<String>,
    /// Those that mods may use. A new connection needs one.
    pub models: Option<Vec<String>>,
    /// 0 removes it.
    pub context_tokens: Option<u64>,
    pub default: Option<bool>,
}

impl Models {
    pub async fn set_connection(&self, id: &str, change: ConnectionChange) -> Result<ConnectionRecord> {
        check_name(id)
            .map_err(|rule| invalid(format!("`{}` cannot name a connection", excerpt(id)), rule))?;
        let all = queries::connections(&self.store).await?;
        let old = all.iter().find(|known| known.id == id);
        let adapters = self.adapters.names();
        let choices = format!("use one of {}", adapters.join(", "));
        let adapter = match change.adapter {
            Some(name) if !adapters.contains(&name) => {
                return Err(invalid(format!("there is no adapter `{}`", excerpt(&name)), choices));
            }
            name => name
                .or(old.map(|old| old.adapter.clone()))
                .ok_or_else(|| invalid("a new connection needs an adapter", choices))?,
        };
        // If the connection used its adapter's default URL, that URL is not carried over to another adapter.
        let own_url = old
            .filter(|old| Some(&old.url) != self.adapters.default_url(&old.adapter).as_ref())
            .map(|old| old.url.clone());
        let url =
            change.url.or(own_url).filter(|url| !url.is_empty()).or(self.adapters.default_url(&adapter));
        let url = url.as_deref().map(base_url).transpose()?.unwrap_or_default();
        let models = change.models.or(old.map(|old| old.models.clone())).unwrap_or_default();
        if !(1..=MAX_MODELS).contains(&models.len()) {
            return Err(invalid(
                format!("a connection has 1 to {MAX_MODELS} models"),
                "name those that mods may use",
            ));
        }
        models.iter().try_for_each(|model| check_label("a model's name", model))?;
        let key = change.key.map(zeroize::Zeroizing::new);
        let key = key.as_deref().map(|key| key.trim());
        if key.is_some_and(|key| {
            key.len() > self.config.limits().secret_bytes || !key.bytes().all(|byte| byte.is_ascii_graphic())
        }) {
            return Err(invalid(
                "the key holds spaces or characters that a header cannot",
                "copy the key alone",
            ));
        }
        let kept_key = old.filter(|old| old.has_key && key.is_none());
        // Otherwise changing the URL would be a way to read the key.
        if kept_key.is_some_and(|old| origin(&old.url) != origin(&url)) {
            return Err(invalid(
                "the stored key is for another address",
                "give the key again with the new URL, or remove it",
            ));
        }
        let record = ConnectionRecord {
            id: id.into(),
            adapter,
            url,
            models,
            context_tokens: change
                .context_tokens
                .or(old.and_then(|old| old.context_tokens))
                .filter(|size| *size > 0),
            default: change.default.unwrap_or(old.map_or(all.is_empty(), |old| old.default)),
            has_key: kept_key.is_some() || key.is_some_and(|key| !key.is_empty()),
        };
        queries::put_connection(&self.store, &record, key.filter(|key| !key.is_empty())).await?;
        self.connection(id).await
    }

    pub async fn remove_connection(&self, id: &str) -> Result<()> {
        queries::delete_connection(&self.store, &self.connection(id).await?.id).await.map(drop)
    }

    async fn connection(&self, id: &str) -> Result<ConnectionRecord> {
        queries::connections(&self.store)
            .await?
            .into_iter()
            .find(|known| known.id == id)
            .ok_or_else(|| no_connection(id))
    }

    /// Lists the models, with the default one first.
    pub(super) async fn models(&self, paging: &Paging) -> Result<Page<ModelInfo>> {
        let all = queries::connections(&self.store).await?;
        let start = after_cursor(paging.cursor.as_deref(), 0_usize)?;
        let models = all.iter().flat_map(|record| record.models.iter().map(move |model| info(record, model)));
        let page = models.skip(start).take(paging.size() + 1).collect();
        Ok(Page::cut(page, paging.size(), |_| cursor(&(start + paging.size()))))
    }

    /// Checks the request, and fills in its connection and model.
    pub(super) async fn resolve(&self, request: &mut ModelRequest) -> Result<ConnectionRecord> {
        adapters::check(request).map_err(|why| Code::InvalidArguments.because(why))?;
        let mut all = queries::connections(&self.store).await?;
        if let Some(id) = &request.connection {
            all.retain(|record| record.id == *id);
            all.first().ok_or_else(|| no_connection(id))?;
        }
        let offered = || all.iter().flat_map(|record| record.models.iter().map(move |model| (record, model)));
        let Some((record, model)) =
            offered().find(|(_, model)| request.model.as_ref().is_none_or(|wanted| wanted == *model))
        else {
            let wanted = request.model.as_deref().filter(|_| !all.is_empty());
            let hint =
                match wanted.and_then(|wanted| nearest(wanted, offered().map(|(_, model)| model.as_str()))) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => "the operator adds one with `modhost models set`".into(),
                };
            let what = wanted.map_or("no model is set up".into(), |wanted| {
                format!("the model `{}` is not offered", excerpt(wanted))
            });
            return Err(Code::NotFound("model_not_found").because(what).fix(hint));
        };
        request.connection = Some(record.id.clone());
        request.model = Some(model.clone());
        Ok(record.clone())
    }

    pub(super) async fn open_connection(&self, record: &ConnectionRecord) -> Result<Connection> {
        let key = if record.has_key { queries::connection_key(&self.store, &record.id).await? } else { None };
        Ok(Connection { key, ..without_key(record) })
    }
}

pub(super) fn without_key(record: &ConnectionRecord) -> Connection {
    Connection { id: record.id.clone(), adapter: record.adapter.clone(), url: record.url.clone(), key: None }
}

pub(super) fn info(record: &ConnectionRecord, model: &str) -> ModelInfo {
    let mut info = ModelInfo::default();
    info.connection = record.id.clone();
    info.model = model.into();
    info.adapter = record.adapter.clone();
    info.context_tokens = record.context_tokens;
    info
}

/// An error does not repeat the URL, which may hold a key.
fn base_url(text: &str) -> Result<String> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| {
        invalid("the URL is not an http:// or https:// one", "write it as `http://127.0.0.1:11434/v1`")
    })?;
    if !url.username().is_empty()
        || url.password().is_some()
        || url.query().is_some()
        || url.fragment().is_some()
    {
        return Err(invalid(
            "the URL has a user, a query or a fragment",
            "give the API's base alone, and the key apart",
        ));
    }
    let base = url.as_str().trim_end_matches('/');
    // Providers' pages show the whole endpoint, and people paste that.
    Ok(["/chat/completions", "/responses", "/messages"]
        .iter()
        .find_map(|end| base.strip_suffix(end))
        .unwrap_or(base)
        .into())
}

fn origin(url: &str) -> Option<String> {
    Url::parse(url).ok().map(|url| url.origin().ascii_serialization())
}

fn invalid(why: impl Into<String>, fix: impl Into<String>) -> Error {
    Code::InvalidArguments.because(why).fix(fix)
}

fn no_connection(id: &str) -> Error {
    Code::NotFound("connection_not_found")
        .because(format!("no connection is named `{}`", excerpt(id)))
        .fix("`modhost models list` shows the connections")
}
