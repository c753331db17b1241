//! Which of a repository's tags is its newest release.

use modhost_protocol::manifest::version_order;

/// When a tag such as `v2.0.0-beta.1` may be chosen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum PreReleases {
    #[default]
    Never,
    /// This pre-release is installed. A later release is preferred, and otherwise a later pre-release is chosen.
    After(String),
    Always,
}

impl PreReleases {
    pub fn new(is_asked_for: bool, installed: Option<&str>) -> Self {
        match installed.filter(|tag| is_pre_release(tag)) {
            _ if is_asked_for => Self::Always,
            Some(tag) => Self::After(tag.into()),
            None => Self::Never,
        }
    }

    pub fn choose<'a>(&self, tags: &[&'a str]) -> Option<&'a str> {
        let highest = |with_pre_releases: bool| {
            let allowed = tags.iter().filter(|tag| with_pre_releases || !is_pre_release(tag));
            allowed.filter_map(|tag| Some((version_order(version_in(tag)?), *tag))).max().map(|(_, tag)| tag)
        };
        match self {
            Self::Never => highest(false),
            Self::After(installed) => {
                highest(false).filter(|tag| is_higher(tag, installed)).or(highest(true))
            }
            Self::Always => highest(true),
        }
    }
}

/// The version in a release's tag.
pub fn version_in(tag: &str) -> Option<&str> {
    Some(tag.strip_prefix('v').unwrap_or(tag)).filter(|version| version_order(version).is_some())
}

pub fn is_higher(tag: &str, than: &str) -> bool {
    let order = |tag| version_order(version_in(tag)?);
    order(tag) > order(than)
}

fn is_pre_release(tag: &str) -> bool {
    version_in(tag).and_then(version_order).is_some_and(|(_, pre)| !pre.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pre_release_is_chosen_only_from_one_or_when_asked_for() {
        let tags = ["nightly", "v1.0.0", "1.1.0+build-1", "v2.0.0-beta.1", "v2.0.0-beta.2"];
        let choose =
            |is_asked_for, installed| PreReleases::new(is_asked_for, installed).choose(&tags).unwrap();
        assert_eq!(choose(false, None), "1.1.0+build-1");
        assert_eq!(choose(false, Some("v1.0.0")), "1.1.0+build-1");
        assert_eq!(choose(false, Some("v1.1.0-rc.1")), "1.1.0+build-1");
        assert_eq!(choose(false, Some("v2.0.0-beta.1")), "v2.0.0-beta.2");
        assert_eq!(choose(true, Some("v1.0.0")), "v2.0.0-beta.2");
        assert_eq!(PreReleases::Never.choose(&tags[3..]), None);
    }
}
