//! The `storage` methods, inside a transactional call and outside one.

use std::sync::Arc;

use modhost_common::{
    error::{Code, Error, Result},
    util::{LARGE_BYTES, offload_if},
};
use modhost_protocol::{
    messages::Key,
    storage::{self, Write},
    text::{excerpt, shorten},
};
use modhost_store::storage::Space;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use super::{Attempts, ModStorage, Transaction};
use crate::users::CallingUser;

impl ModStorage {
    pub async fn serve(
        self: Arc<Self>,
        method: &str,
        params: &str,
        within: Option<&Transaction>,
        user: Option<&CallingUser>,
    ) -> Result<Box<RawValue>> {
        let space = &user.map_or(Space::SHARED, |user| Space::of_user(&user.id));
        let result = match (method, within) {
            (storage::WRITE, None) => {
                to_raw_value(&self.write(space, &parse(method, params).await?, user).await?)
            }
            (storage::WRITE, Some(transaction)) => {
                if let Some(user) = user {
                    transaction.write_for(user).await;
                }
                to_raw_value(&transaction.write(space, &parse(method, params).await?).await?)
            }
            (storage::GET, _) => {
                let Key { key } = parse(method, params).await?;
                to_raw_value(&within.unwrap_or(&self.reader()).get(space, &key).await?)
            }
            _ => to_raw_value(
                &within.unwrap_or(&self.reader()).list(space, &parse(method, params).await?).await?,
            ),
        };
        result.map_err(|why| Code::Internal.because(why.to_string()))
    }

    /// For reads that are part of no transaction.
    pub fn reader(self: &Arc<Self>) -> Transaction {
        Transaction::begin(&Attempts::new(Arc::clone(self)), Box::new(|_| Ok(())))
    }

    /// A write that is a transaction of its own.
    pub async fn write(
        self: &Arc<Self>,
        space: &Space,
        write: &Write,
        user: Option<&CallingUser>,
    ) -> Result<()> {
        let mut attempts = Attempts::new(Arc::clone(self));
        loop {
            let transaction = Transaction::begin(&attempts, Box::new(|_| Ok(())));
            if let Some(user) = user {
                transaction.write_for(user).await;
            }
            transaction.write(space, write).await?;
            let Some(conflict) = transaction.end(&attempts, true).await? else { return Ok(()) };
            attempts.wait(conflict).await;
        }
    }
}

async fn parse<T: DeserializeOwned + Send + 'static>(method: &str, params: &str) -> Result<T> {
    let unfit = |why: serde_json::Error| -> Error {
        Code::InvalidArguments.because(format!(
            "the parameters do not fit `{}`: {}",
            excerpt(method),
            shorten(&why.to_string(), 300)
        ))
    };
    let params = if params == "null" { "{}" } else { params }.to_owned();
    offload_if(params.len() >= LARGE_BYTES, move || serde_json::from_str(&params)).await?.map_err(unfit)
}
