//! The `[oidc]` table: the team's identity provider.

use serde_json::{Map, Value};
use zeroize::Zeroizing;

use super::load::{Reader, base_url};
use crate::net::web::is_loopback;

pub(super) const KEYS: [&str; 10] = [
    "admin_groups",
    "audience",
    "client_id",
    "client_secret",
    "groups_claim",
    "issuer",
    "mcp_scopes",
    "name_claim",
    "scopes",
    "viewer_groups",
];

#[derive(Clone)]
pub struct Oidc {
    /// Exactly as tokens have it.
    pub issuer: String,
    /// The console's. Without one, the provider serves only the MCP endpoints.
    pub client_id: Option<String>,
    pub client_secret: Option<Zeroizing<String>>,
    /// What the console asks for.
    pub scopes: Vec<String>,
    /// What MCP clients are told to ask for.
    pub mcp_scopes: Vec<String>,
    /// An audience that access tokens may have in place of the endpoint's URL.
    pub audience: Option<String>,
    pub name_claim: Option<String>,
    pub groups_claim: String,
    pub admin_groups: Vec<String>,
    pub viewer_groups: Vec<String>,
}

impl Reader {
    pub(super) fn oidc(&mut self) -> Option<Oidc> {
        let table: Map<String, Value> = self.get("oidc", "a table, as in [oidc]").unwrap_or_default();
        self.refuse_unknown("oidc.", &table, &KEYS);
        let text = |text: &str| {
            if text.is_empty() { Err("text that is not empty".into()) } else { Ok(text.to_owned()) }
        };
        let issuer = self.parse("oidc.issuer", issuer_url);
        let oidc = Oidc {
            client_id: self.parse("oidc.client_id", text),
            client_secret: self.parse("oidc.client_secret", text).map(Into::into),
            scopes: self.names("oidc.scopes").unwrap_or(["profile", "email"].map(String::from).into()),
            mcp_scopes: self.names("oidc.mcp_scopes").unwrap_or_default(),
            audience: self.parse("oidc.audience", text),
            name_claim: self.parse("oidc.name_claim", text),
            groups_claim: self.parse("oidc.groups_claim", text).unwrap_or("groups".into()),
            admin_groups: self.names("oidc.admin_groups").unwrap_or_default(),
            viewer_groups: self.names("oidc.viewer_groups").unwrap_or_default(),
            issuer: String::new(),
        };
        if !table.is_empty() && !table.contains_key("issuer") && issuer.is_none() {
            self.refuse(
                "oidc",
                "it has no `issuer`",
                "add the provider's URL, as its tokens have it in `iss`",
            );
        }
        if oidc.audience.is_some() && oidc.audience == oidc.client_id {
            let why = "it is the console's `client_id`, so an ID token would pass for an access token";
            self.refuse("oidc.audience", why, "register the MCP endpoint with the provider under another id");
        }
        Some(Oidc { issuer: issuer?, ..oidc })
    }

    /// A variable holds its list with commas between the items. A name may have spaces in it.
    fn names(&mut self, key: &str) -> Option<Vec<String>> {
        #[derive(serde::Deserialize)]
        #[serde(untagged)]
        enum Written {
            List(Vec<String>),
            Text(String),
        }

        Some(match self.get(key, "a list of names in quotes")? {
            Written::List(names) => names,
            Written::Text(text) => text.split(',').map(|name| name.trim().into()).collect(),
        })
    }
}

/// The provider's keys are read from there, so whoever could answer in its place could sign in as anyone.
fn issuer_url(text: &str) -> Result<String, String> {
    let is_safe = reqwest::Url::parse(text).is_ok_and(|url| url.scheme() == "https" || is_loopback(&url));
    if is_safe { base_url(text) } else { Err("a URL that starts with https://".into()) }
}
