//! The names under which mods have origins of their own.

use reqwest::Url;

const LOCAL_ENDING: &str = ".localhost";

/// The operator's `site_url`, such as `https://*.example.net`.
#[derive(Clone, Debug)]
pub struct SiteUrl {
    pattern: String,
    /// Such as `.example.net`.
    ending: String,
}

impl SiteUrl {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let parsed = || {
            let (scheme, rest) = text.split_once("://*.")?;
            let url = Url::parse(&format!("{scheme}://{rest}")).ok()?;
            let origin = url.origin().ascii_serialization();
            let is_bare = url.as_str() == format!("{origin}/") && !origin.contains('*');
            let ending = format!(".{}", url.domain().filter(|_| is_bare && url.scheme() == "https")?);
            Some(Self { pattern: origin.replacen("://", "://*.", 1), ending })
        };
        parsed().ok_or_else(|| "a URL like https://*.example.net, with no path; only over https do browsers keep sites' cookies apart".into())
    }

    /// A mod's origin. Without `site_url`, it has the scheme and port of the host's own URL.
    pub fn of(configured: Option<&Self>, host_url: &str, id: &str) -> Option<String> {
        if let Some(Self { pattern, .. }) = configured {
            return Some(pattern.replacen('*', id, 1));
        }
        let mut url = Url::parse(host_url).ok()?;
        url.set_host(Some(&format!("{id}{LOCAL_ENDING}"))).ok()?;
        Some(url.origin().ascii_serialization())
    }

    /// The part of a lowercase host name that stands for a mod, and whether the name is under `site_url`.
    pub(super) fn label_in<'a>(configured: Option<&Self>, name: &'a str) -> Option<(&'a str, bool)> {
        let own = configured.and_then(|site| name.strip_suffix(&site.ending)).map(|label| (label, true));
        own.or_else(|| Some((name.strip_suffix(LOCAL_ENDING)?, false)))
    }

    /// A quick test that spares most requests the parsing of their `Host`.
    pub(super) fn may_be_in(configured: Option<&Self>, host: &[u8]) -> bool {
        let has = |ending: &str| {
            host.windows(ending.len()).any(|part| part.eq_ignore_ascii_case(ending.as_bytes()))
        };
        has(LOCAL_ENDING) || configured.is_some_and(|site| has(&site.ending))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mods_origin_follows_the_pattern_or_the_hosts_own_url() {
        let site = SiteUrl::parse("https://*.Example.net:8443/").unwrap();
        assert_eq!(SiteUrl::of(Some(&site), "", "chat").unwrap(), "https://chat.example.net:8443");
        assert_eq!(
            SiteUrl::of(None, "http://127.0.0.1:7420/x", "chat").unwrap(),
            "http://chat.localhost:7420"
        );
        assert_eq!(SiteUrl::label_in(Some(&site), "chat.example.net"), Some(("chat", true)));
        assert_eq!(SiteUrl::label_in(Some(&site), "badexample.net"), None);
        for wrong in [
            "*.example.net",
            "http://*.example.net",
            "https://example.net",
            "https://*.example.net/mods",
            "https://*.*.net",
        ] {
            assert!(SiteUrl::parse(wrong).is_err(), "{wrong}");
        }
    }
}
