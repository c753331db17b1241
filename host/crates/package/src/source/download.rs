//! Downloads an archive from a URL.

use std::time::Duration;

use modhost_common::{
    error::{Code, Error, IoContext, Result, with_causes},
    net::web,
    release::Provenance,
};
use modhost_protocol::text;
use reqwest::{Response, StatusCode, Url, header::LOCATION};
use tokio::{io::AsyncWriteExt, time::timeout};

use super::{Contents, FetchedPackage, Fetching, check_length, signature, spool_in, without_credentials};

const MAX_REDIRECTS: usize = 10;
const STALL: Duration = Duration::from_secs(60);
const SIGNATURE_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) async fn fetch(url: &Url, fetching: &Fetching<'_>) -> Result<FetchedPackage> {
    let name = without_credentials(url);
    let mut response = get(url, fetching).await?;
    if !response.status().is_success() {
        return Err(failed(url, &format!("the server answered {}", response.status())).fix("check the URL"));
    }
    let mut file = tokio::fs::File::from(spool_in(fetching.folder)?);
    let mut received = 0;
    let total = response.content_length();
    check_length(&name, total.unwrap_or_default(), fetching.limits)?;
    while let Some(part) = patiently(url, response.chunk()).await? {
        received += part.len() as u64;
        check_length(&name, received, fetching.limits)?;
        file.write_all(&part).await.cannot("write in", fetching.folder)?;
        (fetching.on_progress)(received, total);
    }
    file.flush().await.cannot("write in", fetching.folder)?;
    let signature = timeout(SIGNATURE_TIMEOUT, signature_of(url, fetching)).await;
    let signature = signature.unwrap_or_else(|_| Err(failed(url, "no answer came")));
    Ok(FetchedPackage {
        warning: signature.as_ref().err().map(|error| {
            format!("it is taken as unsigned, since its signature could not be sought: {}", error.message)
        }),
        contents: Contents::Archive(file.into_std().await),
        provenance: Provenance { location: Some(name.clone()), ..Provenance::default() },
        signature: signature.unwrap_or_default(),
        name,
    })
}

async fn signature_of(archive: &Url, fetching: &Fetching<'_>) -> Result<Option<String>> {
    let mut url = archive.clone();
    let mut bytes = Vec::new();
    url.set_path(&format!("{}{}", archive.path(), signature::EXTENSION));
    let mut response = get(&url, fetching).await?;
    match response.status() {
        status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            return Err(failed(&url, &format!("the server answered {status}")));
        }
        status if !status.is_success() => return Ok(None),
        _ => {}
    }
    while bytes.len() < signature::MAX_BYTES
        && let Some(part) = patiently(&url, response.chunk()).await?
    {
        bytes.extend(part);
    }
    // Many servers answer any path with a page.
    Ok(text::decode(&bytes).ok().filter(|text| text.trim_start().starts_with("untrusted comment:")))
}

/// Follows redirects, and checks each URL by the same rule as the first.
async fn get(first: &Url, fetching: &Fetching<'_>) -> Result<Response> {
    let mut url = first.clone();
    for _ in 0..=MAX_REDIRECTS {
        let is_local = web::is_loopback(first) && web::is_loopback(&url);
        if url.scheme() != "https" && !is_local && !fetching.is_pinned {
            let why = format!(
                "{} is not encrypted, so anyone on the way could change the file",
                without_credentials(&url)
            );
            return Err(failed(first, &why).fix("use https://, or give the file's checksum with --sha256"));
        }
        let response = patiently(first, web::for_url(url.as_str())?.get(url.clone()).send()).await?;
        let next = response.headers().get(LOCATION).and_then(|next| url.join(next.to_str().ok()?).ok());
        match next.filter(|_| response.status().is_redirection()) {
            Some(mut next) => {
                if next.origin() == url.origin() {
                    _ = next.set_username(url.username()).and(next.set_password(url.password()));
                }
                url = next;
            }
            None => return Ok(response),
        }
    }
    Err(failed(first, "it redirects without end"))
}

async fn patiently<T>(url: &Url, step: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
    let stalled = |_| failed(url, &format!("nothing came for {} s", STALL.as_secs()));
    timeout(STALL, step)
        .await
        .map_err(stalled)?
        .map_err(|error| failed(url, &with_causes(&error.without_url())))
}

fn failed(url: &Url, why: &str) -> Error {
    let error =
        Code::SourceUnavailable.because(format!("cannot download {}: {why}", without_credentials(url)));
    error.fix("check the URL and the network, and try again")
}
