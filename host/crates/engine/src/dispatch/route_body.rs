//! Gets a request's body into the form that its route takes.

use std::{io::Read, sync::Arc};

use bytes::{Bytes, BytesMut};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use futures_util::StreamExt;
use modhost_common::{
    config::Limits,
    error::{Code, Error, Result},
    util::{LARGE_BYTES, offload_if},
};
use modhost_protocol::{
    Body, BodyForm, CallerKind, HeaderLines, WORTH_ATTACHING, registrations::Route, text::excerpt,
};

use super::{
    account::{Charge, Resource},
    mod_dispatcher::ModDispatcher,
    route::RouteRequest,
    upload::{BodyLimit, Upload},
};
use crate::instance::Attaching;

const DECODED_STEP: u64 = 64 * 1024;

/// When a body that may be large is read.
pub enum BodyPlan {
    /// Whole, before the call waits for an instance.
    Now(BodyLimit),
    /// As its route says, once the call has reached an instance.
    Later,
}

pub(super) enum Packed {
    Inline(Body),
    Attached,
    /// The header lines, of this length, and then the body.
    WithHeaders(usize, Bytes),
    Streamed(Arc<Upload>, BodyLimit),
}

impl ModDispatcher {
    /// Judges by the mod's last registrations. The call checks its route again.
    pub fn plan_body(&self, method: &str, path: &str, caller: CallerKind) -> BodyPlan {
        let Some(registered) = self.registered() else { return BodyPlan::Later };
        let limits = self.account.limits();
        match registered.route(method, path).ok().filter(|(route, _)| route.access.admits(caller)) {
            Some((route, _)) if route.stream_body => BodyPlan::Later,
            Some((route, _)) => BodyPlan::Now(limit_of(route, &limits)),
            None => BodyPlan::Now(BodyLimit::of_host(limits.body_bytes)),
        }
    }
}

pub(super) fn limit_of(route: &Route, limits: &Limits) -> BodyLimit {
    match route.max_body_bytes {
        None => BodyLimit::of_host(limits.body_bytes),
        Some(bytes) if route.stream_body || bytes <= limits.message_bytes as u64 => {
            BodyLimit { bytes, name: "the route's maxBodyBytes" }
        }
        Some(_) => BodyLimit { bytes: limits.message_bytes as u64, name: "limits.message_bytes" },
    }
}

impl RouteRequest<'_> {
    pub(super) fn body_length(&self) -> Option<u64> {
        self.upload.as_ref().map_or(Some(self.body.len() as u64), |upload| upload.length)
    }

    pub(super) async fn pack(
        &mut self,
        route: &Route,
        limit: BodyLimit,
        attaching: Attaching,
        payer: &mut Charge,
    ) -> Result<Packed> {
        if let Some(upload) = &self.upload {
            upload.check_unread()?;
        }
        if route.stream_body {
            // A body that was read whole can be offered to one instance after another.
            let whole = || {
                let parts = futures_util::stream::iter([Ok(self.body.clone())]).boxed();
                Upload::new(parts, self.body_length(), payer.another())
            };
            return Ok(Packed::Streamed(self.upload.clone().unwrap_or_else(whole), limit));
        }
        if let Some(upload) = self.upload.take() {
            self.body = Box::pin(read_whole(&upload, limit, payer)).await?;
        }
        let form = BodyForm::of(self.header("content-type").as_deref(), route.raw_body);
        if matches!(form, BodyForm::Json)
            && !self.body.is_empty()
            && self.header("content-encoding").is_some()
        {
            Box::pin(self.decode(limit, payer)).await?;
        }
        let is_large = self.body.len() >= WORTH_ATTACHING;
        if attaching == Attaching::HeadersToo && !is_large {
            form.check(&self.body).map_err(|why| Error::invalid_json("the body", &why))?;
            return Ok(self.with_headers(route));
        }
        let (bytes, attaches) = (self.body.clone(), attaching != Attaching::Nothing && is_large);
        let packed = offload_if(bytes.len() >= LARGE_BYTES && !route.raw_body, move || {
            if attaches {
                form.check(&bytes).map(|()| Packed::Attached)
            } else {
                form.read(bytes).map(Packed::Inline)
            }
        });
        packed.await?.map_err(|why| Error::invalid_json("the body", &why))
    }

    fn with_headers(&self, route: &Route) -> Packed {
        let mut joined = HeaderLines::write(self.headers_for(route), self.body.len());
        let length = joined.len();
        joined.extend_from_slice(&self.body);
        Packed::WithHeaders(length, joined.into())
    }

    /// The host must read JSON, so it undoes that body's encoding. Any other passes as it came.
    async fn decode(&mut self, limit: BodyLimit, payer: &Charge) -> Result<()> {
        let encoded = std::io::Cursor::new(self.body.clone());
        let decoder: Box<dyn Read + Send> =
            match &*self.header("content-encoding").unwrap_or_default().to_ascii_lowercase() {
                "" | "identity" => return Ok(()),
                "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(encoded)),
                "deflate" => Box::new(ZlibDecoder::new(encoded)),
                other => {
                    return Err(Code::UnsupportedEncoding
                        .because(format!("a JSON body cannot have the Content-Encoding `{}`", excerpt(other)))
                        .fix("send it as it is, or with `gzip` or `deflate`"));
                }
            };
        let charge = payer.another();
        self.body = offload_if(true, move || read_decoded(decoder, limit, charge)).await??;
        self.headers.retain(|(name, _)| !matches!(*name, "content-encoding" | "content-length"));
        Ok(())
    }
}

async fn read_whole(upload: &Upload, limit: BodyLimit, payer: &mut Charge) -> Result<Bytes> {
    let mut whole = BytesMut::new();
    loop {
        let (part, is_last) = upload.next(limit, usize::MAX).await?;
        payer.add(Resource::Bytes, part.len())?;
        whole.extend_from_slice(&part);
        if is_last {
            return Ok(whole.freeze());
        }
    }
}

fn read_decoded(mut decoder: impl Read, limit: BodyLimit, mut charge: Charge) -> Result<Bytes> {
    let broken = |why| {
        Code::InvalidArguments
            .because(format!("the body does not have its Content-Encoding: {why}"))
            .fix("encode it, or leave the header out")
    };
    let mut decoded = Vec::new();
    while let count @ 1.. = decoder.by_ref().take(DECODED_STEP).read_to_end(&mut decoded).map_err(broken)? {
        limit.check(decoded.len() as u64)?;
        charge.add(Resource::Bytes, count)?;
    }
    Ok(charge.keep_with(decoded.into()))
}
