//! Sets up a host.

use std::{fmt, sync::Arc};

use axum::http::request;
use modhost_common::{
    config::Config,
    error::{Code, Error, Result},
    root::Announcement,
};
use modhost_engine::{
    context::HostContext,
    host::{RunningHost, StartOptions, claim},
    http::Authenticator,
    points,
};
use modhost_protocol::{
    User,
    points::{Declaration, Kind, Point},
};
use modhost_services::application::{ApplicationService, Service, check_names};
use schemars::{JsonSchema, generate::SchemaSettings};

use super::Host;
#[cfg(feature = "models")]
use crate::model::ModelAdapter;

/// Sets up a [`Host`]. [`Host::builder`] makes one.
#[must_use]
pub struct HostBuilder {
    config: Config,
    announcement: Option<Announcement>,
    services: Vec<Service>,
    points: Vec<(&'static str, Declaration)>,
    #[cfg(feature = "models")]
    adapters: Vec<(String, Arc<dyn ModelAdapter>)>,
    authenticator: Option<Authenticator>,
}

impl HostBuilder {
    pub(super) fn new(config: Config) -> Self {
        Self {
            config,
            announcement: None,
            services: Vec::new(),
            points: Vec::new(),
            #[cfg(feature = "models")]
            adapters: Vec::new(),
            authenticator: None,
        }
    }

    /// The URL at which the application serves [`Host::router`], with any prefix that it nests it under.
    ///
    /// It is written to `host.json`, so that the `modhost` command can operate this host, and mods are told it.
    pub fn served_at(self, url: impl Into<String>) -> Self {
        Self { announcement: Some(Announcement::new(&url.into())), ..self }
    }

    /// Lets the application's own users call mods' routes that have `access: "user"`.
    ///
    /// It is given the head of each request for a mod's route that holds no token of the host's, with whatever
    /// extensions the application's middleware has added. `None` leaves the request anonymous.
    pub fn authenticator<F>(self, authenticate: impl Fn(request::Parts) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<User>> + Send + 'static,
    {
        Self { authenticator: Some(Arc::new(move |request| Box::pin(authenticate(request)))), ..self }
    }

    /// Declares an extension point, with the schemas of its types. Mods are checked against them.
    pub fn point<K: Kind, I: JsonSchema, O: JsonSchema>(mut self, point: Point<K, I, O>) -> Self {
        let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
        let declaration = Declaration {
            input_schema: Some(
                settings.clone().for_serialize().into_generator().into_root_schema_for::<I>().into(),
            ),
            output_schema: Some(
                settings.for_deserialize().into_generator().into_root_schema_for::<O>().into(),
            ),
            ..point.declaration()
        };
        self.points.push((point.name(), declaration));
        self
    }

    /// Offers mods a service of the application's. A name that is not valid, or is taken, fails the start.
    pub fn service(mut self, service: Service) -> Self {
        self.services.push(service);
        self
    }

    /// Adds a way to reach models, which the operator's connections can name. It replaces one of the same name.
    #[cfg(feature = "models")]
    pub fn model_adapter(mut self, name: impl Into<String>, adapter: impl ModelAdapter) -> Self {
        self.adapters.push((name.into(), Arc::new(adapter)));
        self
    }

    /// Opens the root and starts its enabled mods. It does not wait for them: calls are held until they are ready.
    ///
    /// It fails if another host has the root, if stored secrets cannot be opened, or if the program has neither
    /// called [`init`](crate::init) nor set [`Config::keeper`].
    pub async fn start(self) -> Result<Host, Error> {
        check_names(&self.services)?;
        let points = tokio::task::spawn_blocking(|| check_points(self.points)).await??;
        let claimed = claim(&self.config.root).await?;
        let options = StartOptions { announcement: self.announcement, authenticator: self.authenticator };
        let assemble = |context: &HostContext| {
            context.points.declare_own(points);
            let mut all = crate::assembly::services(context);
            #[cfg(feature = "models")]
            for service in all
                .iter_mut()
                .filter(|service| service.name() == Some(modhost_protocol::services::wire::MODELS))
            {
                *service =
                    Arc::new(modhost_services::models::Models::with_adapters(context, self.adapters.clone()));
            }
            all.extend(self.services.into_iter().map(|service| Arc::new(ApplicationService(service)) as _));
            all
        };
        Host::new(RunningHost::start(claimed, self.config, options, assemble).await?)
    }
}

fn check_points(declared: Vec<(&str, Declaration)>) -> Result<Vec<points::Point>> {
    let mut checked: Vec<points::Point> = Vec::new();
    for (name, declaration) in declared {
        if checked.iter().any(|point| point.name == name) {
            return Err(Code::InvalidConfig
                .because(format!("the point `{name}` is declared twice"))
                .fix("rename one"));
        }
        checked.push(points::Point::checked(name.into(), declaration)?);
    }
    Ok(checked)
}

impl fmt::Debug for HostBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostBuilder")
            .field("config", &self.config)
            .field("url", &self.announcement.as_ref().map(|announcement| &announcement.url))
            .finish_non_exhaustive()
    }
}
