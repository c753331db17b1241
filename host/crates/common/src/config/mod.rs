//! A host's configuration, as an operator or an embedding application sets it.

mod limits;
mod live;
mod load;
mod oidc;
mod serving;
mod traces;
mod variable;

use std::{
    collections::BTreeMap,
    fmt,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use modhost_protocol::{
    ModId,
    manifest::{Policy, Restart, RestartWhen, Timeouts},
    registrations::MAX_MILLISECONDS,
};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use self::serving::Serving;
pub use self::{
    limits::Limits,
    live::{LiveConfig, Reread},
    oidc::Oidc,
    serving::LogFormat,
};
use crate::release::{Overrides, Release, SANDBOX, overrides::Sandbox};

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 7420);

/// How a host is set up. Start from [`Config::load`] or [`Config::new`], then change fields.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// The folder that holds all state. It is made on first use.
    pub root: PathBuf,
    /// The address that mods are told the host has, where that is not the one it is served at.
    pub public_url: Option<String>,
    /// A `postgres://` URL. Without one, the store is SQLite in the root.
    pub database_url: Option<String>,
    /// This host's name in a fleet. The default is the machine's name and the host's port.
    pub host_name: Option<String>,
    /// Where the other hosts of a fleet reach this one, where that is not the address it is served at.
    pub peer_url: Option<String>,
    /// Where the key that encrypts secrets is kept.
    pub master_key_source: MasterKeySource,
    /// How strictly mods are confined.
    pub sandbox: Sandbox,
    /// A URL that is sent a `POST` when a mod reaches `failed`, a release fails its probation, a call waits for approval
    /// or a server's tools change.
    pub webhook_url: Option<String>,
    /// A `modhost` binary to start mods through, for a program that cannot call `modhost::init`.
    pub keeper: Option<PathBuf>,
    /// Bounds on what callers and mods may send.
    pub limits: Limits,
    /// Minisign public keys, in base64. A package that is signed with one must match its signature.
    pub trusted_keys: Vec<String>,
    /// Refuses every package that is not signed with a trusted key.
    pub require_signatures: bool,
    #[doc(hidden)]
    pub listen: SocketAddr,
    #[doc(hidden)]
    pub log_level: tracing::Level,
    #[doc(hidden)]
    pub serving: Serving,
    #[doc(hidden)]
    pub oidc: Option<Oidc>,
    /// `MODHOST_MASTER_KEY`, which takes the place of `master_key_source`.
    #[doc(hidden)]
    pub master_key: Option<Zeroizing<String>>,
    /// `MODHOST_OPERATOR_TOKEN`, so that every host behind a load balancer takes the same one.
    #[doc(hidden)]
    pub operator_token: Option<Zeroizing<String>>,
    /// The `[mods.<id>]` tables.
    #[doc(hidden)]
    pub mods: BTreeMap<ModId, Overrides>,
    /// How long a host's leases last after their last renewal. Tests shorten it with `MODHOST_TEST_LEASE_MS`.
    #[doc(hidden)]
    pub lease: Duration,
    /// The mod that `dev --attach` waits for.
    #[doc(hidden)]
    pub attached: Option<ModId>,
    #[doc(hidden)]
    pub warnings: Vec<String>,
    /// What the file and the variables said, by dotted key. `None` if they were not read.
    written: Option<BTreeMap<String, serde_json::Value>>,
}

/// Where the master key is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MasterKeySource {
    /// `master.key` in the root.
    #[default]
    File,
    /// The desktop's Secret Service.
    Keyring,
}

impl Config {
    /// The defaults, with no file or variable read.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            public_url: None,
            database_url: None,
            host_name: None,
            peer_url: None,
            master_key_source: MasterKeySource::default(),
            sandbox: Sandbox::default(),
            webhook_url: None,
            keeper: None,
            limits: Limits::default(),
            trusted_keys: Vec::new(),
            require_signatures: false,
            listen: DEFAULT_LISTEN,
            log_level: tracing::Level::INFO,
            serving: Serving::default(),
            oidc: None,
            master_key: None,
            operator_token: None,
            mods: BTreeMap::new(),
            lease: Duration::from_secs(10),
            attached: None,
            warnings: Vec::new(),
            written: None,
        }
    }

    /// The overrides that this configuration imposes on a mod. They win over its manifest and its stored policy.
    #[doc(hidden)]
    pub fn overrides_for(&self, release: &Release) -> Overrides {
        let mut overrides = self.mods.get(release.id()).cloned().unwrap_or_default();
        // A stored policy may confine a mod more than the host's own mode does, or less than "auto".
        let host_mode_wins = match self.sandbox {
            Sandbox::Required => true,
            Sandbox::Off => release.overrides.sandbox().is_none(),
            Sandbox::Auto => false,
        };
        if host_mode_wins {
            overrides.0.entry(SANDBOX.into()).or_insert(serde_json::json!(self.sandbox));
        }
        overrides
    }

    /// The policy in effect: the manifest's, overridden by the stored policy and then by this configuration.
    #[doc(hidden)]
    pub fn policy_for(&self, release: &Release) -> Policy {
        let mut policy = release.manifest.policy.clone();
        release.overrides.apply_to(&mut policy);
        self.overrides_for(release).apply_to(&mut policy);
        if self.attached.as_ref() == Some(release.id()) {
            let never = Duration::from_millis(MAX_MILLISECONDS);
            policy.timeouts = Timeouts {
                activate: never,
                call: never,
                hold: never,
                ping: never,
                idle: None,
                ..policy.timeouts
            };
            policy.restart = Restart {
                when: RestartWhen::Always,
                max_restarts: u32::MAX,
                max_delay: Duration::ZERO,
                ..policy.restart
            };
            policy.exclusive = true;
        }
        policy
    }

    #[doc(hidden)]
    pub fn sandbox_for(&self, release: &Release) -> Sandbox {
        self.overrides_for(release).sandbox().or(release.overrides.sandbox()).unwrap_or_default()
    }
}

/// URLs may hold passwords, so they are left out.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("root", &self.root)
            .field("sandbox", &self.sandbox)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
