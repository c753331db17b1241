//! Hides the tokens that some mirrors take in the path or the query of their URL.

use reqwest::Url;

/// The parts of a mirror's URL that may be tokens. A mod sees a placeholder for each.
pub struct UrlTokens {
    /// Segments of the path, each with its position.
    segments: Vec<(usize, String)>,
    query: Option<String>,
}

const QUERY_PLACEHOLDER: &str = "modhost-hidden";

impl UrlTokens {
    pub fn of(url: &Url) -> Self {
        let segments = url.path().split('/').enumerate().filter(|(_, segment)| may_be_token(segment));
        Self {
            segments: segments.map(|(position, segment)| (position, segment.into())).collect(),
            query: url.query().filter(|query| !query.is_empty()).map(Into::into),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.query.is_none()
    }

    /// Each token with its placeholder.
    pub fn placeholders(&self) -> impl Iterator<Item = (String, String)> {
        let segments = self.segments.iter().map(|(position, token)| (token.clone(), placeholder(*position)));
        segments.chain(self.query.clone().map(|query| (query, QUERY_PLACEHOLDER.into())))
    }

    pub fn hide(&self, text: &str) -> String {
        self.placeholders().fold(text.into(), |text, (token, placeholder)| text.replace(&token, &placeholder))
    }

    /// A token goes back only where it stood. Elsewhere the mirror could take it for a name, and repeat it.
    pub fn restore(&self, url: &mut Url) {
        let mut path: Vec<_> = url.path().split('/').collect();
        for (position, token) in &self.segments {
            if let Some(segment) =
                path.get_mut(*position).filter(|segment| **segment == placeholder(*position))
            {
                *segment = token;
            }
        }
        url.set_path(&path.join("/"));
        if url.query() == Some(QUERY_PLACEHOLDER) {
            url.set_query(self.query.as_deref());
        }
    }
}

fn placeholder(position: usize) -> String {
    format!("modhost-hidden-{position}-token")
}

/// A name that is taken for a token costs only a trip through the relay.
fn may_be_token(segment: &str) -> bool {
    segment.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        let is_word = run.len() <= 20 && run.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
        run.len() >= 8 && !is_word
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_hidden_and_goes_back_only_where_it_stood() {
        let mirror: Url = "https://corp/priv/Zk3x9QpL2m/repository/?key=abc".parse().unwrap();
        let tokens = UrlTokens::of(&mirror);
        let hidden = tokens.hide(mirror.as_str());
        assert_eq!(hidden, "https://corp/priv/modhost-hidden-2-token/repository/?modhost-hidden");
        let restored = |text: &str| {
            let mut url = text.parse().unwrap();
            tokens.restore(&mut url);
            url.to_string()
        };
        assert_eq!(restored(&hidden), mirror.as_str());
        let elsewhere = "https://corp/priv/a/modhost-hidden-2-token";
        assert_eq!(restored(elsewhere), elsewhere);
        assert!(
            UrlTokens::of(&"https://corp/artifactory/api/pypi-remote/simple".parse().unwrap()).is_empty()
        );
    }
}
