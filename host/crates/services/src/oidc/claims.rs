//! Checks a token's signature and its claims, and reads the person from them.

use jiff::Timestamp;
use jsonwebtoken::{
    AlgorithmFamily, DecodingKey, Header, Validation,
    errors::ErrorKind,
    jwk::{Jwk, PublicKeyUse},
};
use modhost_common::{
    config::Oidc,
    error::{Code, Error, Result},
};
use modhost_engine::identity::Person;
use modhost_protocol::text::{one_line, shorten};
use serde_json::{Map, Value};

/// How far the provider's clock may be ahead. A token's expiry gets no such allowance.
const CLOCK_SKEW_SECONDS: u64 = 60;
const NAME_CLAIMS: [&str; 3] = ["preferred_username", "email", "sub"];
const MAX_NAME_BYTES: usize = 200;

pub struct Claims(pub Map<String, Value>);

pub fn refusal(why: &str) -> Error {
    Code::Unauthenticated.because(format!("the token is not valid: {why}")).fix("sign in again")
}

/// Fails for a token that is not signed with a private key. The provider's public keys are no secrets to sign with.
pub fn header_of(token: &str) -> Result<Header> {
    let header =
        jsonwebtoken::decode_header(token).ok().filter(|header| header.alg.family() != AlgorithmFamily::Hmac);
    header
        .ok_or_else(|| refusal("it is neither this host's, nor a JWT that the identity provider has signed"))
}

impl Claims {
    pub fn verify(
        token: &str,
        header: &Header,
        keys: &[Value],
        issuer: &str,
        audiences: &[String],
    ) -> Result<Self> {
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[issuer]);
        validation.set_audience(audiences);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        validation.validate_nbf = true;
        validation.leeway = CLOCK_SKEW_SECONDS;
        validation.reject_tokens_expiring_in_less_than = CLOCK_SKEW_SECONDS;
        // A key of a kind that is not known here must not keep the others from being used.
        let keys = keys.iter().filter_map(|key| serde_json::from_value::<Jwk>(key.clone()).ok());
        let keys = keys.filter(|key| header.kid.is_none() || key.common.key_id == header.kid);
        let keys = keys.filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption));
        for key in keys.filter_map(|key| DecodingKey::from_jwk(&key).ok()) {
            let why = match jsonwebtoken::decode(token, &key, &validation).map_err(|error| error.into_kind())
            {
                Ok(decoded) => return Ok(Self(decoded.claims)),
                Err(ErrorKind::ExpiredSignature) => "it has expired".into(),
                Err(ErrorKind::ImmatureSignature) => "its time has not come yet".into(),
                Err(ErrorKind::InvalidIssuer) => format!("its issuer is not {issuer}"),
                Err(ErrorKind::InvalidAudience) => format!("its audience is not {}", audiences.join(" or ")),
                Err(ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim)) => {
                    format!("it has no usable `{claim}`")
                }
                Err(_) => continue,
            };
            return Err(refusal(&why));
        }
        Err(refusal("no key of the identity provider has signed it"))
    }

    /// A name with dots also reaches into objects, as in `realm_access.roles`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        let mut path = name.split('.');
        self.0.get(name).or_else(|| {
            path.next().and_then(|top| path.try_fold(self.0.get(top)?, |inner, key| inner.get(key)))
        })
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn person(&self, settings: &Oidc) -> Person {
        let time = |name| {
            self.get(name).and_then(Value::as_f64).and_then(|at| Timestamp::from_second(at as i64).ok())
        };
        let name =
            settings.name_claim.as_deref().into_iter().chain(NAME_CLAIMS).find_map(|claim| self.text(claim));
        let groups = match self.get(&settings.groups_claim) {
            Some(Value::Array(groups)) => groups.iter().collect(),
            one => Vec::from_iter(one),
        };
        Person {
            subject: serde_json::json!([settings.issuer, self.get("sub")]).to_string(),
            name: shorten(&one_line(name.unwrap_or_default()), MAX_NAME_BYTES),
            groups: groups.into_iter().filter_map(Value::as_str).map(String::from).collect(),
            issued_at: time("iat").unwrap_or_else(Timestamp::now),
            expires_at: time("exp").unwrap_or(Timestamp::MAX),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_claim_is_found_by_its_whole_name_or_by_its_path() {
        let claims = json!({"https://example.com/groups": ["a"], "realm_access": {"roles": ["b"]}});
        let claims = Claims(claims.as_object().unwrap().clone());
        let found = ["https://example.com/groups", "realm_access.roles", "realm_access.groups"]
            .map(|name| claims.get(name));
        assert_eq!(json!(found), json!([["a"], ["b"], null]));
    }
}
