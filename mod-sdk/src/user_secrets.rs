use modhost_protocol::{
    RawJson,
    contract::method,
    messages::{Key, SetValue},
};
use serde::de::DeserializeOwned;

use crate::{
    Host, Result, Secret, Secrets,
    services::{ask_for_user, current_parent},
};

/// The secrets of the user whose call is being served, such as their token for another service. No other user's call
/// can reach them, and they go when the application erases the user.
///
/// Its methods fail with the code `no_user` if the caller is no user, and with `call_ended` outside the call.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// async fn connect(host: Host, token: String) -> Result<bool> {
///     host.secrets().for_user().replace("token", None, &Secret::new(token)).await
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().register(Route::put("/token", connect).access(Access::User))).await?;
/// for (user, is_first) in [("u1", true), ("u1", false), ("u2", true)] {
///     assert_eq!(host.put("/token", "t").caller(User::new(user)).await?.json::<bool>()?, is_first);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct UserSecrets {
    host: Host,
    call: Option<u64>,
}

impl Secrets {
    /// Those of the calling user.
    pub fn for_user(&self) -> UserSecrets {
        UserSecrets { host: self.0.clone(), call: current_parent() }
    }
}

impl UserSecrets {
    /// The secret, if it is set.
    pub async fn get(&self, key: &str) -> Result<Option<Secret>> {
        Ok(self.ask::<Option<String>>(method::GET_SECRET, key).await?.map(Secret::new))
    }

    /// Whether the secret is set.
    pub async fn has(&self, key: &str) -> Result<bool> {
        self.ask(method::HAS_SECRET, key).await
    }

    /// Stores a secret.
    pub async fn set(&self, key: &str, value: &Secret) -> Result<()> {
        self.write(key, value, None).await
    }

    /// Stores `new` only if the secret is still `old`, and says whether it was.
    pub async fn replace(&self, key: &str, old: Option<&Secret>, new: &Secret) -> Result<bool> {
        match self.write(key, new, Some(RawJson::from_value(&old.map(Secret::expose))?)).await {
            Err(error) if error.code() == Some("conflict") => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Removes the secret, and says whether it was set.
    pub async fn clear(&self, key: &str) -> Result<bool> {
        self.ask(method::CLEAR_SECRET, key).await
    }

    async fn write(&self, key: &str, value: &Secret, expect: Option<RawJson>) -> Result<()> {
        let set = SetValue { key: key.into(), value: RawJson::from_value(value.expose())?, expect };
        ask_for_user(self.call, &self.host, method::SET_SECRET, set).await
    }

    async fn ask<T: DeserializeOwned>(&self, method: &str, key: &str) -> Result<T> {
        ask_for_user(self.call, &self.host, method, Key { key: key.into() }).await
    }
}
