//! The operator API, mounted in a command's own process when no host runs on the root.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    http::{Method, Request, Response},
};
use http_body_util::BodyExt;
use modhost_common::{
    config::{Config, MasterKeySource},
    error::{Code, Result},
    root::{Root, RootLock},
};
use modhost_engine::{
    engine::{Assemble, Engine},
    http::HttpApp,
    store_upgrade::OnOutdatedStore,
};
use modhost_store::schema::Frozen;
use tokio::sync::Mutex;
use tower::ServiceExt;

use crate::terminal::output;

pub struct InProcess {
    root: Root,
    lock: Arc<RootLock>,
    assemble: Assemble,
    mounted: Mutex<Arc<Mounted>>,
}

struct Mounted {
    router: Router,
    engine: Engine,
    /// Set while the store is an earlier version's, and the engine works on a preview of it.
    preview: Option<Frozen>,
}

impl InProcess {
    pub async fn open(root: Root, lock: RootLock, assemble: Assemble) -> Result<Self> {
        let lock = Arc::new(lock);
        let mounted = Mounted::open(&root, &lock, OnOutdatedStore::Preview, assemble).await?;
        Ok(Self { root, lock, assemble, mounted: Mutex::new(mounted) })
    }

    /// A request that turns out to change an outdated store is made again, once the store has been migrated.
    pub async fn send(&self, request: impl Fn() -> Result<Request<Body>>) -> Result<Response<Body>> {
        let mounted = Arc::clone(&*self.mounted.lock().await);
        let first = request()?;
        let only_reads = first.method() == Method::GET;
        let response = mounted.answer(first).await;
        let Some(preview) = mounted.preview.as_ref().filter(|_| !only_reads) else { return Ok(response) };
        // A slow verb is still at work until its answer ends.
        let (head, body) = response.into_parts();
        let body = body.collect().await.map_err(|why| Code::Internal.because(why.to_string()))?.to_bytes();
        if !preview.has_refused_a_change().await? {
            return Ok(Response::from_parts(head, body.into()));
        }
        self.migrate().await?;
        let migrated = Arc::clone(&*self.mounted.lock().await);
        Ok(migrated.answer(request()?).await)
    }

    /// Returns whether the store needed migrating. If so, what earlier requests have left in memory is gone.
    pub async fn migrate(&self) -> Result<bool> {
        let mut mounted = self.mounted.lock().await;
        if mounted.preview.is_none() {
            return Ok(false);
        }
        let migrated = Mounted::open(&self.root, &self.lock, OnOutdatedStore::Migrate, self.assemble).await?;
        std::mem::replace(&mut *mounted, migrated).engine.close().await;
        Ok(true)
    }

    pub async fn close(&self) {
        self.mounted.lock().await.engine.close().await;
    }
}

impl Mounted {
    async fn open(
        root: &Root,
        lock: &Arc<RootLock>,
        on_outdated: OnOutdatedStore,
        assemble: Assemble,
    ) -> Result<Arc<Self>> {
        let config = Config::load(root.path())?;
        let has_key_file = config.master_key_source == MasterKeySource::File;
        let engine = Engine::open(root.clone(), config, on_outdated, assemble).await?;
        if let Err(error) = engine.undo_migrations().await {
            output::warn(&error.to_string());
        }
        if has_key_file {
            // This creates the key file on first use. The commands that need the key report any failure.
            _ = engine.store().unlock().await;
        }
        let preview = engine.store().freeze().await?;
        let router = HttpApp::new(engine.clone(), None, lock.clone()).api_router();
        Ok(Arc::new(Self { router, engine, preview }))
    }

    async fn answer(&self, request: Request<Body>) -> Response<Body> {
        let Ok(response) = self.router.clone().oneshot(request).await;
        response
    }
}
