//! The console's sign-in: the authorization code flow, with PKCE and a nonce.

use futures_util::future::BoxFuture;
use modhost_common::{
    error::{Code, Error, Result},
    util::random,
};
use modhost_engine::identity::{PendingSignIn, Person, SignInCode};
use modhost_protocol::text::excerpt;
use oauth2::{
    AsyncHttpClient, AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet,
    EndpointSet, ExtraTokenFields, HttpRequest, HttpResponse, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, RequestTokenError, Scope, StandardRevocableToken, StandardTokenResponse, TokenResponse,
    TokenUrl,
    basic::{
        BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Provider,
    claims::refusal,
    discovery,
    discovery::{Published, unavailable},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
struct IdToken {
    id_token: String,
}

impl ExtraTokenFields for IdToken {}

type Client = oauth2::Client<
    BasicErrorResponse,
    StandardTokenResponse<IdToken, BasicTokenType>,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
>;

struct Http;

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = Error;
    type Future = BoxFuture<'c, Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(discovery::send(request))
    }
}

impl Provider {
    pub(super) async fn authorization_url(&self, redirect_uri: &str) -> Result<PendingSignIn> {
        let client = self.client(&*self.discovery.with_key(None).await?, redirect_uri)?;
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let nonce = random::hex::<16>();
        let scopes = self.settings.scopes.iter().map(String::as_str).filter(|scope| *scope != "openid");
        let (url, state) = client
            .authorize_url(CsrfToken::new_random)
            .add_scopes(["openid"].into_iter().chain(scopes).map(|scope| Scope::new(scope.into())))
            .add_extra_param("nonce", &nonce)
            .set_pkce_challenge(challenge)
            .url();
        Ok(PendingSignIn {
            url: url.into(),
            state: state.into_secret(),
            verifier: verifier.into_secret(),
            nonce,
        })
    }

    pub(super) async fn exchange(
        &self,
        redirect_uri: &str,
        SignInCode { code, verifier, nonce }: SignInCode,
    ) -> Result<Person> {
        let published = self.discovery.with_key(None).await?;
        let client = self.client(&published, redirect_uri)?;
        let request = client
            .exchange_code(AuthorizationCode::new(code))
            .set_pkce_verifier(PkceCodeVerifier::new(verifier));
        let tokens = request.request_async(&Http).await.map_err(|error| match error {
            RequestTokenError::Request(error) => error,
            RequestTokenError::ServerResponse(refused) => Code::Unauthenticated
                .because(format!("the identity provider has refused the sign-in: {}", excerpt(&refused.to_string())))
                .fix("sign in again; if that fails too, have the operator check `oidc.client_id` and its secret"),
            _ => unavailable("its token endpoint gives no ID token"),
        })?;
        let mut claims =
            self.verify(&tokens.extra_fields().id_token, &[client.client_id().to_string()]).await?;
        if claims.text("nonce") != Some(&nonce)
            || claims.text("azp").is_some_and(|party| party != **client.client_id())
        {
            return Err(refusal("it was issued for another sign-in"));
        }
        // Many providers keep an ID token short, and tell the rest only when they are asked.
        if let Some(url) =
            published.userinfo_endpoint.as_ref().filter(|_| claims.get(&self.settings.groups_claim).is_none())
        {
            let mut more: Map<String, Value> =
                discovery::get(url, Some(tokens.access_token().secret())).await?;
            if more.get("sub") == claims.get("sub") {
                more.extend(claims.0);
                claims.0 = more;
            }
        }
        Ok(claims.person(&self.settings))
    }

    fn client(&self, published: &Published, redirect_uri: &str) -> Result<Client> {
        let no_client = || {
            Code::NotFound("no_identity_provider")
                .because("the console does not sign in through the identity provider")
                .fix("set `oidc.client_id` in modhost.toml")
        };
        let unfit =
            |why: oauth2::url::ParseError| unavailable(&format!("one of its URLs is not valid: {why}"));
        let authorization_url = AuthUrl::new(published.authorization_endpoint.clone()).map_err(unfit)?;
        // The console's page goes there, so it must not be a script.
        if !matches!(authorization_url.url().scheme(), "http" | "https") {
            return Err(unavailable("its authorization endpoint is no web page"));
        }
        let methods = &published.token_endpoint_auth_methods_supported;
        let takes_basic = methods.is_empty() || methods.iter().any(|method| method == "client_secret_basic");
        let client =
            oauth2::Client::new(ClientId::new(self.settings.client_id.clone().ok_or_else(no_client)?))
                .set_auth_uri(authorization_url)
                .set_token_uri(TokenUrl::new(published.token_endpoint.clone()).map_err(unfit)?)
                .set_redirect_uri(RedirectUrl::new(redirect_uri.into()).map_err(unfit)?)
                .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody });
        let secret = self.settings.client_secret.iter().map(|secret| ClientSecret::new(secret.to_string()));
        Ok(secret.fold(client, Client::set_client_secret))
    }
}
