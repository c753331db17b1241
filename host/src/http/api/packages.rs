//! Installing packages, and looking for newer ones.

use axum::{Extension, Json, body::Body, extract::State};
use tokio::io::AsyncWriteExt;

use super::extract::{OneMod, Path, Payload, Query};
use crate::{
    catalog::audit::About,
    error::{IoContext, Result},
    http::{App, body::Unread},
    operator::{InstallRequest, Installed, Latest, Upload},
    package::source,
};

type Answer = Result<(Extension<About>, Result<Json<Installed>>)>;

/// Install a mod, or upgrade the one with the same id.
#[utoipa::path(post, path = "/api/v1/mods", request_body = InstallRequest,
    responses((status = OK, description = "The release is current", body = Installed)))]
pub async fn install(State(app): State<App>, body: Payload) -> Answer {
    let request: InstallRequest = body.object()?;
    answer(request.location(), app.operator.install(request).await)
}

/// Install the archive in the body.
#[utoipa::path(post, path = "/api/v1/packages", params(Upload),
    request_body(description = "A ZIP, tar or tar.gz file", content(("application/octet-stream"))),
    responses((status = OK, description = "The release is current", body = Installed)))]
pub async fn upload(State(app): State<App>, Query(upload): Query<Upload>, body: Body) -> Answer {
    let (base, mut body, mut length) =
        (&app.operator.base, Unread::from(body).within(&app.operator.base.config.limits), 0);
    let (folder, name) = (base.root.staging(), upload.location().unwrap_or("the upload".into()));
    let mut archive = tokio::fs::File::from(source::spool_in(&folder)?);
    while let Some(part) = body.next_part().await? {
        length += part.len() as u64;
        source::check_length(&name, length, &base.config.limits)?;
        archive.write_all(&part).await.cannot("write in", &folder)?;
    }
    archive.flush().await.cannot("write in", &folder)?;
    answer(upload.location(), app.operator.install_upload(archive.into_std().await, upload).await)
}

/// Find the highest tag of a mod that came from git.
#[utoipa::path(get, path = "/api/v1/mods/{id}/latest", params(OneMod),
    responses((status = OK, description = "To update it, install `source`", body = Latest)))]
pub async fn latest(State(app): State<App>, Path(OneMod { id }): Path<OneMod>) -> Result<Json<Latest>> {
    app.operator.latest(&id).await.map(Json)
}

fn answer(subject: Option<String>, installed: Result<Installed>) -> Answer {
    let mod_id = installed.as_ref().ok().map(|installed| installed.status.id.clone());
    Ok((Extension(About { agent: None, mod_id, subject }), installed.map(Json)))
}
