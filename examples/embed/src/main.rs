//! An issue tracker with two tenants and a host inside, built without any of modhost's Cargo features. `README.md` says
//! how to run it.

mod routes;
mod tracker;

use std::{env, error::Error, future::ready};

use axum::Router;
use modhost::{Config, Host, HostBuilder, Service, ServiceCall};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracker_points::{BADGES, BEFORE_SAVE};

use self::{routes::App, tracker::Tracker};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    modhost::init();

    let (Some(root), Some(address)) = (env::args().nth(1), env::args().nth(2)) else {
        return Err("usage: embed ROOT ADDRESS".into());
    };
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (public, private) = (TcpListener::bind(address).await?, TcpListener::bind("127.0.0.1:0").await?);
    let tracker = Tracker::default();
    let operators_url = format!("http://{}/plugins", private.local_addr()?);
    let host = host_for(&tracker, Config::load(root)?).served_at(operators_url).start().await?;
    println!("listening on http://{}", public.local_addr()?);

    // The public site has mods' routes and slots. Only this machine reaches the operator's side.
    let site = routes::router(App { tracker, host: host.clone() }).nest("/plugins", host.mods_router());
    tokio::spawn(axum::serve(private, Router::new().nest("/plugins", host.router())).into_future());
    // The host goes first: it lets calls in flight finish, and ends the streams that would keep the server open.
    let stop = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        host.shutdown().await;
    };
    Ok(axum::serve(public, site).with_graceful_shutdown(stop).await?)
}

fn host_for(tracker: &Tracker, config: Config) -> HostBuilder {
    let (sessions, issues) = (tracker.clone(), tracker.clone());
    // The tenant is the caller's, which no mod can choose.
    let issue = move |call: ServiceCall, id: u64| {
        let tenant = call.caller.claim("tenant").and_then(|tenant| tenant.as_str());
        ready(Ok(tenant.and_then(|tenant| issues.issue(tenant, id))))
    };
    Host::builder(config)
        .point(BEFORE_SAVE)
        .point(BADGES)
        .service(Service::new("tracker").method("issue", issue))
        .authenticator(move |request| ready(sessions.member(&request.headers).map(|member| member.user)))
}
