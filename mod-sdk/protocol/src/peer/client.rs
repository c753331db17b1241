//! Lets the clients that `#[rpc]` generates run over a [`Peer`].

use std::fmt::Debug;

use jsonrpsee::core::{
    client::{BatchResponse, ClientT, Error},
    params::BatchRequestBuilder,
    traits::ToRpcParams,
};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{CallError, Peer};

impl ClientT for Peer {
    async fn notification<P: ToRpcParams + Send>(&self, method: &str, params: P) -> Result<(), Error> {
        if self.notify(method, &named(params)?) { Ok(()) } else { Err(CallError::NotSent.into()) }
    }

    async fn request<R: DeserializeOwned, P: ToRpcParams + Send>(
        &self,
        method: &str,
        params: P,
    ) -> Result<R, Error> {
        Ok(self.ask(method, &named(params)?).await?)
    }

    async fn batch_request<'a, R>(&self, _: BatchRequestBuilder<'a>) -> Result<BatchResponse<'a, R>, Error>
    where
        R: DeserializeOwned + Debug + 'a,
    {
        Err(Error::Custom("the protocol has no batches".into()))
    }
}

/// Parameters are always an object, even when there are none.
fn named(params: impl ToRpcParams) -> serde_json::Result<Box<RawValue>> {
    params.to_rpc_params()?.map_or_else(|| RawValue::from_string("{}".into()), Ok)
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Remote(fault) => Self::Call(fault),
            other => Self::Transport(other.into()),
        }
    }
}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        match error {
            Error::Call(fault) => Self::Remote(fault),
            Error::Transport(error) => {
                error.downcast().map_or_else(|e| Self::Malformed(e.to_string()), |e| *e)
            }
            other => Self::Malformed(other.to_string()),
        }
    }
}
