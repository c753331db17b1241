//! Hides the tokens that some mirrors take in the path or the query of their URL.

use reqwest::Url;

/// The parts of a mirror's URL that may be tokens. A mod sees a placeholder for each.
pub struct UrlTokens {
    /// Segments of the path, each with its position.
    segments: Vec<(usize, String)>,
    /// Items of the query, as `name=value`.
    query: Vec<String>,
}

impl UrlTokens {
    pub fn of(url: &Url) -> Self {
        let segments = url.path().split('/').enumerate().filter(|(_, segment)| may_be_token(segment));
        let is_long = |item: &&str| item.split_once('=').map_or(*item, |(_, value)| value).len() >= 6;
        Self {
            segments: segments.map(|(position, segment)| (position, segment.into())).collect(),
            query: url.query().unwrap_or_default().split('&').filter(is_long).map(Into::into).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.query.is_empty()
    }

    /// Each token with its placeholder.
    pub fn placeholders(&self) -> impl Iterator<Item = (String, String)> {
        let segments = self.segments.iter().map(|(position, token)| (token.clone(), placeholder(*position)));
        segments.chain(
            self.query.iter().enumerate().map(|(index, item)| (item.clone(), query_placeholder(index))),
        )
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
        let restored = url.query().map(|query| {
            let hidden_at = |item| (0..self.query.len()).find(|index| item == query_placeholder(*index));
            let items = query.split('&').map(|item| hidden_at(item).map_or(item, |index| &self.query[index]));
            Vec::from_iter(items).join("&")
        });
        url.set_query(restored.as_deref());
    }
}

fn query_placeholder(index: usize) -> String {
    format!("modhost-hidden={index}")
}

fn placeholder(position: usize) -> String {
    format!("modhost-hidden-{position}-token")
}

/// Guesses generously, since mistaking a name for a token costs only a trip through the relay.
fn may_be_token(segment: &str) -> bool {
    let is_word = |run: &str| run.len() <= 20 && run.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
    segment.len() >= 8 && !segment.split(|c: char| !c.is_ascii_alphanumeric()).all(is_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_hidden_and_goes_back_only_where_it_stood() {
        let mirror: Url = "https://corp/priv/Zk3x-9Qp_L2m/repository/?key=abcdef&x=1".parse().unwrap();
        let tokens = UrlTokens::of(&mirror);
        let hidden = tokens.hide(mirror.as_str());
        assert_eq!(hidden, "https://corp/priv/modhost-hidden-2-token/repository/?modhost-hidden=0&x=1");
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
