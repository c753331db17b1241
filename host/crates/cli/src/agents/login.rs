//! `modhost login`: the browser's half of an OAuth sign-in. The host does the rest.

use std::{
    env,
    io::IsTerminal,
    net::{IpAddr, Ipv4Addr},
    process::{Command, Stdio},
    time::Duration,
};

use axum::{Router, http::Uri, routing::get};
use modhost_agents::servers::{LoginRequest, verbs as server_verbs, verbs::BrowserUrl};
use modhost_common::error::Code;
use reqwest::Url;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    sync::{mpsc, oneshot},
};

use crate::{
    Outcome,
    args::LoginArgs,
    client::{Call, Client},
    mods::show,
    terminal::output,
};

const TIMEOUT: Duration = Duration::from_secs(600);

/// The URL that the browser was sent to, and a channel for the text to show in the browser.
type Redirect = (String, Option<oneshot::Sender<&'static str>>);

pub async fn run(
    client: &Client<'_>,
    LoginArgs { id, owner, client_id, scope, port, redirect }: LoginArgs,
) -> Outcome {
    let port = redirect.as_ref().and_then(Url::port_or_known_default).unwrap_or(port);
    let named_address =
        redirect.as_ref().and_then(|url| url.host_str()?.trim_matches(['[', ']']).parse().ok());
    let unbound = |why| {
        Code::InvalidConfig
            .because(format!("cannot listen on port {port}: {why}"))
            .fix("choose another with --port or --redirect")
    };
    let listener = TcpListener::bind((named_address.unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST)), port))
        .await
        .map_err(unbound)?;
    let bound = listener.local_addr().map_err(unbound)?;
    let host = redirect.as_ref().and_then(Url::host_str).map_or(bound.ip().to_string(), Into::into);
    let origin = format!("http://{host}:{}", bound.port());
    let path = redirect.as_ref().map_or("/callback", Url::path).to_owned();
    let client_secret = env::var("MODHOST_CLIENT_SECRET").ok().filter(|secret| !secret.is_empty());
    let request =
        LoginRequest { redirect_uri: format!("{origin}{path}"), client_id, client_secret, scopes: scope };
    let whose = owner.query();
    let begin =
        || client.ask_quietly(Call::to(server_verbs::BEGIN_LOGIN, [&id]).query(&whose).json(&request));
    let mut url = begin().await?.url;
    // The browser's code works once, so the store must be ready for the tokens before it is asked for.
    if client.migrate_store().await? {
        url = begin().await?.url;
    }

    let (sender, mut redirects) = mpsc::channel::<Redirect>(4);
    tokio::spawn(read_pasted(sender.clone()));
    let callback = async move |uri: Uri| {
        if uri.path() != path {
            return "This is not the page that the sign-in returns to.";
        }
        let (tell, told) = oneshot::channel();
        _ = sender.send((format!("{origin}{uri}"), Some(tell))).await;
        told.await.unwrap_or("This sign-in has ended.")
    };
    let (stop, stopped) = oneshot::channel::<()>();
    let server = axum::serve(listener, Router::new().fallback(get(callback)))
        .with_graceful_shutdown(async { _ = stopped.await });
    let server = tokio::spawn(server.into_future());
    let suffix = owner.suffix();
    output::eprint(format_args!(
        "Sign in to {id}{suffix} at this address:\n\n  {}\n",
        output::one_line(&url)
    ));
    output::note("If your browser is on another machine, paste here the address that it ends at.");
    open_browser(&url);

    let late = || {
        Code::Timeout
            .because(format!("nobody signed in within {} minutes", TIMEOUT.as_secs() / 60))
            .fix("run the command again")
    };
    let (redirected_to, browser) =
        tokio::time::timeout(TIMEOUT, redirects.recv()).await.ok().flatten().ok_or_else(late)?;
    let outcome = client
        .ask(
            Call::to(server_verbs::FINISH_LOGIN, [&id])
                .query(&whose)
                .json(&BrowserUrl { url: redirected_to }),
        )
        .await;
    if let Some(browser) = browser {
        _ = browser.send(if outcome.is_ok() {
            "You are signed in, and can close this page."
        } else {
            "The sign-in failed. The terminal says why."
        });
    }
    drop((stop, redirects));
    _ = tokio::time::timeout(Duration::from_secs(1), server).await;
    outcome.map(|status| show::tell(&format!("Signed in{suffix} to"), &status))
}

async fn read_pasted(redirects: mpsc::Sender<Redirect>) {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        if line.trim().starts_with("http") {
            _ = redirects.send((line.trim().into(), None)).await;
        }
    }
}

/// The address comes from the server, so nothing but a web page is ever opened.
fn open_browser(url: &str) {
    let has_desktop = std::io::stderr().is_terminal()
        && ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some());
    let browser = env::var_os("BROWSER")
        .filter(|browser| !browser.is_empty())
        .or(has_desktop.then(|| "xdg-open".into()));
    if let Some(browser) = browser.filter(|_| url.starts_with("https://") || url.starts_with("http://")) {
        _ = Command::new(browser)
            .arg(url)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
    }
}
