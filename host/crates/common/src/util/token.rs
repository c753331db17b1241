//! Bearer tokens, of which only a hash is stored.

use sha2::{Digest, Sha256};

use super::random;

const RANDOM_BYTES: usize = 24;

/// A token, and the hash that is stored in its place.
pub fn generate(prefix: &str) -> (String, String) {
    let token = format!("{prefix}{}", random::hex::<RANDOM_BYTES>());
    let hash = hash(&token);
    (token, hash)
}

/// A token is random and long, so a quick hash is as safe as a slow one.
pub fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

/// The parts of a text that have the form of such a token.
pub fn candidates<'a>(prefix: &'a str, text: &'a str) -> impl Iterator<Item = &'a str> {
    text.match_indices(prefix)
        .filter_map(move |(start, _)| text.get(start..start + prefix.len() + 2 * RANDOM_BYTES))
}
