//! Who may come in: an agent, by its token alone, and never a web page of another site.

use std::{net::IpAddr, sync::Arc};

use axum::http::{HeaderMap, Uri, header};
use modhost_protocol::text::excerpt;
use subtle::ConstantTimeEq;

use super::Gateway;
use crate::{
    catalog::Agent,
    error::{Code, Result},
    web::bearer_token,
};

impl Gateway {
    pub(super) fn admit(&self, headers: &HeaderMap) -> Result<Arc<Agent>> {
        self.check_site(headers)?;
        if self.supervisor.closing().is_cancelled() {
            return Err(Code::ModUnavailable.because("the host is shutting down").fix("try again shortly"));
        }
        let (token, fix) = (
            bearer_token(headers).unwrap_or_default(),
            "send an agent's token, from `modhost agents add NAME`, as `Authorization: Bearer TOKEN`",
        );
        self.operator.catalog.agent_with_token(token).ok_or_else(|| {
            match bool::from(token.as_bytes().ct_eq(self.operator_token.as_bytes())) {
                true => {
                    Code::Forbidden.because("this is the operator's token, and MCP is for agents").fix(fix)
                }
                false => Code::Unauthenticated.because("the request carries no valid token").fix(fix),
            }
        })
    }

    /// A page can point a name of its own at this machine. It cannot do so with an address, or with `localhost`.
    fn check_site(&self, headers: &HeaderMap) -> Result<()> {
        let host_of = |text: &str| {
            Some(text.parse::<Uri>().ok()?.host()?.trim_matches(['[', ']']).to_ascii_lowercase())
        };
        let is_reached_by_any_name = !self.operator.base.config.listen.ip().is_loopback();
        for name in [header::HOST, header::ORIGIN] {
            let Some(value) = headers.get(&name).map(|value| String::from_utf8_lossy(value.as_bytes()))
            else {
                continue;
            };
            let is_known = host_of(&value).is_some_and(|host| match host.parse::<IpAddr>() {
                Ok(address) if address.is_loopback() || name == header::HOST => true,
                _ => host == "localhost" || Some(host) == host_of(&self.supervisor.runtime.public_url),
            });
            let is_excused = name == header::HOST && is_reached_by_any_name;
            if !is_known && !is_excused {
                let error =
                    Code::Forbidden.because(format!("the {name} `{}` is not this host's", excerpt(&value)));
                return Err(error.fix("if clients reach it by that name, set `public_url` in modhost.toml"));
            }
        }
        Ok(())
    }
}
