//! Cancelling an install. It stops only where nothing is left half done, and its own answer says whether it did.

use std::{collections::HashMap, future::pending};

use http::HeaderMap;
use modhost_common::error::{Code, Error, Result};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::request::headers::REQUEST_ID;

tokio::task_local! {
    static TOKEN: CancellationToken;
}

/// The installs that are under way on this host, by the `X-Request-Id` that their clients gave them.
#[derive(Default)]
pub struct Cancellable(Mutex<HashMap<String, CancellationToken>>);

impl Cancellable {
    /// A change runs to its end even if its client leaves, so the entry is always removed.
    pub(super) async fn run<T>(&self, headers: &HeaderMap, install: impl Future<Output = T>) -> T {
        let request = headers.get(REQUEST_ID).and_then(|id| id.to_str().ok());
        let token = CancellationToken::new();
        self.0.lock().extend(request.map(|id| (id.to_owned(), token.clone())));
        let outcome = TOKEN.scope(token, Box::pin(install)).await;
        request.map(|id| self.0.lock().remove(id));
        outcome
    }

    /// Returns whether this host has that install.
    pub(super) fn cancel(&self, request: &str) -> bool {
        self.0.lock().get(request).map(CancellationToken::cancel).is_some()
    }
}

/// Resolves once the install of this task is cancelled.
pub(super) async fn requested() {
    match TOKEN.try_with(Clone::clone) {
        Ok(token) => token.cancelled().await,
        Err(_) => pending().await,
    }
}

pub(super) fn check() -> Result<()> {
    if TOKEN.try_with(CancellationToken::is_cancelled).unwrap_or(false) { Err(cancelled()) } else { Ok(()) }
}

/// For a step that may be dropped at any point.
pub(super) async fn interrupting<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        outcome = step => outcome,
        () = requested() => Err(cancelled()),
    }
}

fn cancelled() -> Error {
    Code::Cancelled.because("the install was cancelled")
}
