//! The master key in the desktop's Secret Service.

use modhost_common::error::{Code, Error, Result, with_causes};
use zeroize::Zeroizing;

use super::KEYRING_SERVICE;

pub fn read(account: &str) -> Result<Option<Zeroizing<String>>> {
    in_keyring(account, |entry| entry.get_password().map(Into::into))
}

pub fn write(account: &str, key: &str) -> Result<()> {
    in_keyring(account, |entry| entry.set_password(key)).map(drop)
}

pub fn remove(account: &str) -> Result<()> {
    in_keyring(account, keyring::Entry::delete_credential).map(drop)
}

fn in_keyring<T>(
    account: &str,
    work: impl FnOnce(&keyring::Entry) -> keyring::Result<T>,
) -> Result<Option<T>> {
    let unusable = |error: &keyring::Error| -> Error {
        Code::InvalidConfig
            .because(format!("cannot use the keyring: {}", with_causes(error)))
            .fix(r#"start and unlock a Secret Service in this session, or set master_key_source = "file""#)
    };
    keyring::Entry::store_status().as_ref().map_err(unusable)?;
    match keyring::Entry::new(KEYRING_SERVICE, account).and_then(|entry| work(&entry)) {
        Ok(value) => Ok(Some(value)),
        Err(keyring::Error::NoEntry) => Ok(None),
        Err(error) => Err(unusable(&error)),
    }
}
