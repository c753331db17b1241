//! Reads the message of a request, within the agent's share.

use axum::body::Body;
use bytes::Bytes;
use modhost_common::{
    config::Limits,
    error::{Code, Result},
    json::{Fields, MAX_PARTS, has_too_many_parts},
};
use modhost_engine::{
    dispatch::{Charge, Resource},
    request::Unread,
};

/// From this size on, parsing takes long enough to delay other calls.
pub(super) const LARGE_MESSAGE_BYTES: usize = 64 * 1024;
/// `rmcp` looks only at arguments that are repeated in a header.
pub(super) const HEADER_BYTES: usize = 8 * 1024;

pub(super) struct Message {
    pub body: Bytes,
    pub fields: Fields,
    pub params: Fields,
    /// Those of a tool call.
    pub arguments: Fields,
    /// `rmcp` builds a tree of this, so a tool's long arguments are left out.
    pub for_rmcp: Bytes,
}

impl Message {
    pub async fn read(body: Body, charge: &mut Charge, limits: &Limits) -> Result<Self> {
        let body = Unread::from(body).within(limits);
        charge.check(Resource::Bytes, 0)?;
        let body = body.read(limits.body_bytes, |bytes| charge.add(Resource::Bytes, bytes)).await?;
        if body.len() < LARGE_MESSAGE_BYTES {
            Ok(Self::parse(body))
        } else {
            tokio::task::spawn_blocking(|| Self::parse(body).shortened()).await?
        }
    }

    fn parse(body: Bytes) -> Self {
        let fields = Fields::parse(&body).unwrap_or_default();
        let params = fields.object("params");
        Self { arguments: params.object("arguments"), params, fields, for_rmcp: body.clone(), body }
    }

    fn shortened(mut self) -> Result<Self> {
        if self.fields.get("method") == Some(crate::wire::method::CALL_TOOL)
            && self.params.raw("arguments").is_some_and(|raw| raw.get().starts_with('{'))
        {
            let mut arguments = self.arguments.short_ones(HEADER_BYTES);
            if has_too_many_parts(&arguments.to_bytes()) {
                arguments = Fields::default();
            }
            self.fields.set("params", &self.params.clone().with("arguments", &arguments));
            self.for_rmcp = self.fields.to_bytes();
        }
        if has_too_many_parts(&self.for_rmcp) {
            let why = format!("apart from a tool's arguments, a message may have {MAX_PARTS} parts");
            return Err(Code::TooLarge.because(why).fix("send less"));
        }
        Ok(self)
    }
}
