//! Gives a process that has the network the host's own proxy, certificate authorities and package mirrors.
//!
//! The process never gets a password: it runs other people's build and install scripts, which see all that it sees. It
//! gets the address of a relay instead, which adds the password.

mod config_files;
mod mirror;
mod proxy;
mod relay;
mod settings;
mod url_tokens;

use std::{
    collections::BTreeMap,
    env,
    error::Error,
    ffi::OsString,
    fs, path,
    path::{Path, PathBuf},
    sync::Arc,
};

use http::HeaderValue;
use modhost_common::root::Root;
use modhost_protocol::manifest::{Network, NetworkRule};
use reqwest::Url;
use tokio::sync::OwnedSemaphorePermit;

pub use self::relay::Lease;
use self::{
    mirror::Mirror,
    proxy::Proxy,
    relay::Upstream,
    settings::{Content, Settings},
    url_tokens::UrlTokens,
};

type Failure = Box<dyn Error + Send + Sync>;
/// Counts one connection to a relay for as long as any clone of it is held.
type ConnectionPermit = Arc<OwnedSemaphorePermit>;

/// What one process is given.
#[derive(Default)]
pub struct Egress {
    pub variables: BTreeMap<String, String>,
    /// The files and folders that the variables name.
    pub readable: Vec<PathBuf>,
    /// The proxies, mirrors and relays that the variables name, which it may reach besides what it is permitted.
    pub reachable: Network,
    /// It may use its relays until these are dropped.
    pub leases: Vec<Lease>,
}

struct Builder<'a> {
    settings: &'a Settings,
    permitted: &'a Network,
    /// What the relays belong to, such as a host's root.
    owner: &'a Path,
    /// Lines for npm that a shell would drop as variables.
    npmrc: String,
    has_relayed_mirror: bool,
    egress: Egress,
}

impl Egress {
    /// `temporary` is the process's own folder. An error is the cause, for people. It blocks.
    pub fn open(permitted: &Network, root: &Root, temporary: &Path) -> Result<Self, String> {
        if permitted.is_closed() {
            return Ok(Self::default());
        }
        let settings = Settings::read(&own_variables(), env::home_dir())?;
        let mut builder = Builder::new(&settings, permitted, root.path());
        for (name, (content, value)) in &settings.variables {
            builder
                .add(name, *content, value)
                .map_err(|why| format!("the host's setting for {name} cannot be passed on: {why}"))?;
        }
        builder.finish(temporary)
    }

    /// The proxies that have a login, for an author's build. A relay for a mirror would end up in the author's lock files.
    pub fn proxies() -> Result<Self, String> {
        let settings = Settings::default();
        let open = Network::open();
        let mut builder = Builder::new(&settings, &open, Path::new("build"));
        let is_proxy = |name: &str| name.to_lowercase().ends_with("_proxy") && !settings::is_no_proxy(name);
        for (name, value) in
            own_variables().iter().filter(|(name, value)| is_proxy(name) && value.contains('@'))
        {
            builder
                .add(name, Content::Proxy, value)
                .map_err(|why| format!("{name} cannot be passed on: {why}"))?;
        }
        Ok(builder.egress)
    }
}

fn own_variables() -> BTreeMap<String, String> {
    let as_text =
        |(name, value): (OsString, OsString)| Some((name.into_string().ok()?, value.into_string().ok()?));
    env::vars_os().filter_map(as_text).collect()
}

impl<'a> Builder<'a> {
    fn new(settings: &'a Settings, permitted: &'a Network, owner: &'a Path) -> Self {
        let egress = Egress::default();
        Self { settings, permitted, owner, npmrc: String::new(), has_relayed_mirror: false, egress }
    }

    fn add(&mut self, name: &str, content: Content, value: &str) -> Result<(), String> {
        let value = match content {
            Content::Text => value.into(),
            Content::Paths => Vec::from_iter(value.split(':').map(|path| self.readable(path))).join(":"),
            Content::Proxy => self.proxy(name, value)?,
            Content::Mirrors(separator) => {
                let items = value.split([separator, '\n']).map(str::trim).filter(|item| !item.is_empty());
                let items: Result<Vec<_>, _> = items.map(|item| self.mirror(name, item)).collect();
                items?.join(&separator.to_string())
            }
        };
        match name.strip_prefix(config_files::NPM).filter(|key| key.starts_with('@')) {
            Some(key) => self.npmrc.push_str(&format!("{key}={value}\n")),
            None => _ = self.egress.variables.insert(name.into(), value),
        }
        Ok(())
    }

    /// Returns an absolute path, since the process starts in another folder.
    fn readable(&mut self, written: &str) -> String {
        let Ok(path) = path::absolute(self.settings.expand_home(written)) else { return written.into() };
        self.egress.readable.push(path.clone());
        path.to_string_lossy().into()
    }

    fn proxy(&mut self, name: &str, written: &str) -> Result<String, String> {
        let in_full = if written.contains("://") { written.into() } else { format!("http://{written}") };
        let Some(url) = parse(&in_full, |url| url.path().contains('@'))? else { return Ok(written.into()) };
        // A process that may reach the proxy directly could ask it for any host anyway.
        let is_reachable = self.may_reach(&url, proxy::port_of(&url));
        // Few of the programs that read the other variables speak SOCKS.
        let needs_http = url.scheme().starts_with("socks5") && !name.eq_ignore_ascii_case("all_proxy");
        if is_reachable && !needs_http && settings::login_in(&url).is_none() {
            self.allow(&url, proxy::port_of(&url));
            return Ok(written.into());
        }
        let proxy = Proxy::new(&url, self.permitted.clone())?;
        let (relay, _) = self.relay(&url, Upstream::Proxy(proxy))?;
        Ok(relay.as_str().trim_end_matches('/').into())
    }

    /// `written` is a URL or a folder, and for `uv` may follow a name and `=`.
    fn mirror(&mut self, name: &str, written: &str) -> Result<String, String> {
        let named = written.split_once('=').filter(|(index, _)| !index.contains([':', '/']));
        let (index, location) = named.map_or((None, written), |(index, location)| (Some(index), location));
        let with_name = |location: &str| index.map_or(location.into(), |index| format!("{index}={location}"));
        if !location.contains("://") {
            return Ok(with_name(&self.readable(location)));
        }
        let has_unused_login = |url: &Url| url.port_or_known_default().is_none() && url.password().is_some();
        let Some(url) = parse(location, has_unused_login)? else { return Ok(written.into()) };
        let Some(port) = url.port_or_known_default() else {
            self.egress.readable.extend(url.to_file_path());
            return Ok(written.into());
        };
        let is_for_npm = name.to_lowercase().starts_with(config_files::NPM);
        let authorization = self.settings.authorization(&url, index, is_for_npm);
        let tokens = UrlTokens::of(&url);
        if authorization.is_none() && tokens.is_empty() && self.may_reach(&url, port) {
            self.allow(&url, port);
            return Ok(written.into());
        }
        let mirror = Mirror::new(&url, authorization, self.settings.authorities())?;
        let (mut relay, token) = self.relay(&url, Upstream::Mirror(mirror))?;
        self.has_relayed_mirror = true;
        relay.set_path(&tokens.hide(url.path()));
        relay.set_query(url.query().map(|query| tokens.hide(query)).as_deref());
        if is_for_npm {
            // npm would not send a URL's password along for a package's file.
            relay = without_login(&relay);
            self.npmrc.push_str(&format!("{}:_authToken={token}\n", settings::npm_scope_of(&relay)));
        }
        Ok(with_name(relay.as_str()))
    }

    /// Returns the relay's URL, and the token that is its password.
    fn relay(&mut self, url: &Url, upstream: Upstream) -> Result<(Url, String), String> {
        let lease = relay::lease(self.owner, without_login(url).as_str(), upstream);
        let lease = lease.map_err(|error| format!("cannot listen on {}: {error}", relay::ADDRESS))?;
        let token = lease.token().to_owned();
        let url = Url::parse(&format!("http://modhost:{token}@{}:{}", relay::ADDRESS, lease.port()))
            .map_err(|why| why.to_string())?;
        self.allow(&url, lease.port());
        self.egress.leases.push(lease);
        Ok((url, token))
    }

    fn may_reach(&self, url: &Url, port: u16) -> bool {
        self.permitted.is_open() || self.permitted.allows_host(url.host_str().unwrap_or_default(), port)
    }

    fn allow(&mut self, url: &Url, port: u16) {
        if let Some(rule) = url.host_str().and_then(|host| NetworkRule::to(host, port)) {
            self.egress.reachable.add(rule);
        }
    }

    fn finish(mut self, temporary: &Path) -> Result<Egress, String> {
        let variables = &mut self.egress.variables;
        if self.has_relayed_mirror {
            for name in ["NO_PROXY", "no_proxy"] {
                variables.entry(name.into()).or_default();
            }
            let exceptions = variables.iter_mut().filter(|(name, _)| settings::is_no_proxy(name));
            for (_, hosts) in exceptions.filter(|(_, hosts)| *hosts != "*") {
                *hosts = format!("{hosts},{}", relay::ADDRESS).trim_start_matches(',').into();
            }
        }
        if !self.npmrc.is_empty() {
            let file = temporary.join("npmrc");
            fs::write(&file, &self.npmrc)
                .map_err(|error| format!("cannot write {}: {error}", file.display()))?;
            variables.insert("npm_config_userconfig".into(), file.to_string_lossy().into());
        }
        Ok(self.egress)
    }
}

/// `None` for a text that is no URL and holds no login: the program that reads it may judge that.
///
/// A password with a bare `#`, `/` or `?` can leave a valid URL, in which it is not known for one. The error does not
/// repeat the text.
fn parse(written: &str, hides_password: impl Fn(&Url) -> bool) -> Result<Option<Url>, String> {
    let is_cut = |url: &Url| url.query().into_iter().chain(url.fragment()).any(|rest| rest.contains('@'));
    match Url::parse(written) {
        Ok(url) if !is_cut(&url) && !hides_password(&url) => Ok(Some(url)),
        Err(_) if !written.contains('@') => Ok(None),
        _ => Err("it is not an HTTP URL; in a password, write `#`, `/` and `?` as %23, %2F and %3F".into()),
    }
}

fn without_login(url: &Url) -> Url {
    let mut url = url.clone();
    _ = url.set_username("").and(url.set_password(None));
    url
}

fn sensitive(text: String) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::try_from(text).map_err(|_| "its login holds a control character")?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_that_breaks_its_url_is_refused_and_not_passed_on() {
        let settings = Settings::default();
        let open = Network::open();
        let add = |content, value: &str| {
            let mut builder = Builder::new(&settings, &open, Path::new("/"));
            builder.add("NAME", content, value).map(|()| builder.egress.variables["NAME"].clone())
        };
        for broken in ["http://me:se#cret@host", "http://me:12?cret@host", "http://me:se/cret@host"] {
            for content in [Content::Proxy, Content::Mirrors(' ')] {
                assert!(!add(content, broken).unwrap_err().contains("cret"), "{broken}");
            }
        }
        assert!(add(Content::Proxy, "me:12/cret@host").is_err());
        for plain in ["http://host:3128", "http://"] {
            assert_eq!(add(Content::Proxy, plain).as_deref(), Ok(plain));
        }
        let plain = "corp=https://host/feed@Local/simple https://other/simple";
        assert_eq!(add(Content::Mirrors(' '), plain).as_deref(), Ok(plain));
    }
}
