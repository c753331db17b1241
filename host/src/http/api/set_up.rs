//! The whole set-up: reading it, and converging on one.

use std::collections::BTreeMap;

use axum::{
    Extension, Json,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use tokio::io::AsyncWriteExt;

use super::audit::NoChange;
use crate::{
    error::{Code, Error, IoContext, Result},
    http::{App, body::Unread},
    operator::set_up::{Applied, ApplyRequest, ChangeOutcome, Enclosure, Exported},
    package::source::{self, Contents, Parcel, Source},
    release::Provenance,
};

/// Get the mods, settings, agents and grants, with the secrets' keys alone.
#[utoipa::path(get, path = "/api/v1/set-up",
    responses((status = OK, description = "`setUp` can be applied as it is", body = Exported)))]
pub async fn export(State(app): State<App>) -> Result<Json<Exported>> {
    app.operator.export().await.map(Json)
}

/// Make the host match a set-up.
///
/// With `archives`, the JSON is followed by a NUL byte and then by the archives, so that all is checked before anything
/// changes.
#[utoipa::path(post, path = "/api/v1/set-up", request_body = ApplyRequest,
    responses((status = OK, description = "Its faults, or else each change and how it ended", body = Applied)))]
pub async fn apply(State(app): State<App>, body: Body) -> Result<Response> {
    let limits = &app.operator.base.config.limits;
    let mut parts = Parts { body: Unread::from(body).within(limits), unread: Bytes::new() };
    let json = parts.until_nul(limits.body_bytes).await?;
    // Read directly: a setting as deep as the limit allows is deeper inside the request.
    let request: ApplyRequest = serde_json::from_slice(&json).map_err(|why| match why.is_data() {
        true => Code::InvalidArguments
            .because(format!("the body does not fit, at line {} column {}", why.line(), why.column()))
            .fix("/api/v1/openapi.json describes what it takes"),
        false => Error::invalid_json("the body", &why),
    })?;
    let mut parcels = BTreeMap::new();
    for enclosure in &request.archives {
        parcels.insert(enclosure.mod_id.clone(), receive(&app, &request, enclosure, &mut parts).await?);
    }
    let applied = app.operator.apply(request, parcels).await?;
    let only_looked = applied.changes.iter().all(|change| change.outcome == ChangeOutcome::Planned);
    // The audit trail takes a request's outcome from this.
    let failure =
        applied.changes.iter().any(|change| change.error.is_some()).then_some(Extension(Code::Conflict));
    Ok((only_looked.then_some(Extension(NoChange)), failure, Json(applied)).into_response())
}

async fn receive(
    app: &App,
    request: &ApplyRequest,
    enclosure: &Enclosure,
    parts: &mut Parts,
) -> Result<Parcel> {
    let (base, Enclosure { mod_id, bytes, revision, signature }) = (&app.operator.base, enclosure);
    let written = request.set_up.mods.get(mod_id).and_then(|wanted| wanted.source.as_deref());
    let name = Source::parse(written.unwrap_or_default())?.location();
    source::check_length(&name, *bytes, &base.config.limits)?;
    let folder = base.root.staging();
    let (mut archive, mut left) = (tokio::fs::File::from(source::spool_in(&folder)?), *bytes);
    while left > 0 {
        let cut =
            || Code::InvalidArguments.because(format!("the body ends within {name}")).fix("send it again");
        let part = parts.next(left.try_into().unwrap_or(usize::MAX)).await?.ok_or_else(cut)?;
        archive.write_all(&part).await.cannot("write in", &folder)?;
        left -= part.len() as u64;
    }
    archive.flush().await.cannot("write in", &folder)?;
    Ok(Parcel {
        contents: Contents::Archive(archive.into_std().await),
        provenance: Provenance {
            location: Some(name.clone()),
            revision: revision.clone(),
            ..Provenance::default()
        },
        name,
        signature: signature.clone(),
        warning: None,
    })
}

struct Parts {
    body: Unread,
    unread: Bytes,
}

impl Parts {
    async fn next(&mut self, at_most: usize) -> Result<Option<Bytes>> {
        while self.unread.is_empty() {
            let Some(part) = self.body.next_part().await? else { return Ok(None) };
            self.unread = part;
        }
        Ok(Some(self.unread.split_to(at_most.min(self.unread.len()))))
    }

    /// Or until the end.
    async fn until_nul(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        while let Some(part) = self.next(usize::MAX).await? {
            let end = part.iter().position(|&byte| byte == 0);
            head.extend_from_slice(&part[..end.unwrap_or(part.len())]);
            if head.len() > limit {
                let message =
                    format!("the set-up is larger than the limit of {limit} bytes (limits.body_bytes)");
                return Err(Code::TooLarge.because(message).fix("apply it in parts, or raise the limit"));
            }
            if let Some(end) = end {
                self.unread = part.slice(end + 1..);
                break;
            }
        }
        Ok(head)
    }
}
