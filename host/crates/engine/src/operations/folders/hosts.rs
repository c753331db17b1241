//! Asks any host of the fleet about its data folders: this one directly, and the others at `/api/fleet/folders/`.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, future::join_all};
use http::Method;
use modhost_common::error::{Code, Error, Result, with_causes};
use modhost_protocol::ModId;
use modhost_store::mods::FolderHome;
use reqwest::{Body, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use tokio_util::task::TaskTracker;

use super::{
    Parts, here,
    here::{HandOver, Holdings, Receive},
};
use crate::{
    dispatch::{CarriedError, OtherHost},
    engine::Engine,
};

pub(super) struct FleetHost {
    pub id: String,
    pub name: String,
    route: Route,
}

enum Route {
    Here(Engine),
    Remote(Arc<OtherHost>),
}

impl FleetHost {
    /// Those that are up. A command on a root with no host asks all of them.
    pub async fn all(engine: &Engine) -> Result<Vec<Self>> {
        Self::listed(engine, false).await
    }

    /// Fails if a host of this name still answers, though it cannot reach the database.
    pub async fn check_gone(engine: &Engine, name: &str) -> Result<()> {
        for host in Self::listed(engine, true).await?.iter().filter(|host| host.name == name) {
            if let Route::Remote(host) = &host.route
                && host.probe().await.is_ok()
            {
                let why = format!(
                    "the host {name} is only cut off from the database, and may still be running the mod"
                );
                return Err(Code::Conflict.because(why).fix("mend that, or stop the host first"));
            }
        }
        Ok(())
    }

    async fn listed(engine: &Engine, is_lost: bool) -> Result<Vec<Self>> {
        let own = engine.membership().map(|membership| &membership.own.id);
        let rows =
            engine.store().coordination().hosts().await?.into_iter().filter(|row| row.is_lost == is_lost);
        let hosts = rows.filter_map(|row| {
            let route = if own == Some(&row.id) {
                Route::Here(engine.clone())
            } else {
                let address = serde_json::from_str(&row.address).ok()?;
                Route::Remote(Arc::new(OtherHost::new(
                    row.id.clone(),
                    row.name.clone(),
                    address,
                    TaskTracker::new(),
                )))
            };
            Some(Self { id: row.id, name: row.name, route })
        });
        Ok(hosts.collect())
    }

    /// The host that has the mod's folder if that is pinned, and else its lease.
    pub async fn running<'a>(hosts: &'a [Self], id: &ModId, home: &FolderHome) -> Option<&'a Self> {
        let answers = join_all(hosts.iter().map(|host| host.holdings(id))).await;
        let answered = hosts.iter().zip(answers).filter_map(|(host, held)| Some((host, held.ok()?)));
        let holders =
            answered.filter(|(_, held)| if home.mark().is_some() { held.has_folder } else { held.has_lease });
        holders.max_by_key(|(_, held)| held.has_lease).map(|(host, _)| host)
    }

    pub async fn holdings(&self, id: &ModId) -> Result<Holdings> {
        match &self.route {
            Route::Here(engine) => here::holdings(engine, id).await,
            Route::Remote(host) => ask(host, host.request(Method::GET, &format!("folders/{id}"))?).await,
        }
    }

    pub async fn fingerprint(&self, id: &ModId) -> Result<Option<String>> {
        match &self.route {
            Route::Here(engine) => here::fingerprint(engine, id).await,
            Route::Remote(host) => {
                ask(host, host.request(Method::GET, &format!("folders/{id}/fingerprint"))?).await
            }
        }
    }

    pub async fn export(&self, id: &ModId) -> Result<Parts> {
        let host = match &self.route {
            Route::Here(engine) => return Ok(here::export(engine, id)),
            Route::Remote(host) => Arc::clone(host),
        };
        let response = send(&host, host.request(Method::GET, &format!("folders/{id}/contents"))?).await?;
        let name = self.name.clone();
        let parts = response
            .bytes_stream()
            .map_err(move |error| unreached(&name, &with_causes(&error.without_url())));
        Ok(parts.take_until(async move { host.until_unreachable().await }).boxed())
    }

    pub async fn hand_over(&self, id: &ModId, to: &Self, is_kept: bool) -> Result<Vec<String>> {
        let order = HandOver { to: to.id.clone(), is_kept };
        match &self.route {
            Route::Here(engine) => here::hand_over(engine, id, order).await,
            Route::Remote(host) => {
                ask(host, host.request(Method::POST, &format!("folders/{id}/hand-over"))?.query(&order)).await
            }
        }
    }

    /// With no contents, the host keeps what it has in the folder.
    pub async fn receive(
        &self,
        id: &ModId,
        from: &FolderHome,
        contents: Option<Parts>,
    ) -> Result<Vec<String>> {
        let mark = from.mark().map(Into::into);
        let host = match &self.route {
            Route::Here(engine) => return here::receive(engine, id, mark, contents).await,
            Route::Remote(host) => host,
        };
        let request = host.request(Method::PUT, &format!("folders/{id}/contents"))?;
        let request = request.query(&Receive { mark, has_contents: contents.is_some() });
        ask(host, request.body(contents.map(Body::wrap_stream).unwrap_or_default())).await
    }
}

async fn ask<T: DeserializeOwned>(host: &OtherHost, request: RequestBuilder) -> Result<T> {
    let answer = send(host, request).await?.json::<Result<T, CarriedError>>().await;
    let answer = answer.map_err(|error| unreached(&host.name, &with_causes(&error.without_url())))?;
    answer.map_err(|error| Error::from(error).during(format!("on the host {}", host.name)))
}

/// A large folder takes long, so there is no deadline while the host answers probes.
async fn send(host: &OtherHost, request: RequestBuilder) -> Result<Response> {
    let response = tokio::select! {
        response = request.send() => response.and_then(Response::error_for_status).map_err(|error| with_causes(&error.without_url())),
        why = host.until_unreachable() => Err(why),
    };
    response.map_err(|why| unreached(&host.name, &why))
}

fn unreached(name: &str, why: &str) -> Error {
    Code::Conflict.because(format!("the host {name} cannot be reached: {why}")).fix("see `modhost doctor`")
}
