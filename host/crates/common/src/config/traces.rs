//! Reads the standard `OTEL_*` variables. Other programs share them, so a bad value is only a warning.

use std::env;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

use super::load::http_url;
use crate::trace::{Sampler, Settings};

const TRACES_PATH: &str = "/v1/traces";

/// `None` unless an endpoint is named. `otlp_endpoint` is the host's own key, which wins.
pub(super) fn settings(otlp_endpoint: Option<String>, warnings: &mut Vec<String>) -> Option<Settings> {
    let is = |name, value: &str| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
        return None;
    }
    let url = otlp_endpoint
        .map(with_path)
        .or_else(|| variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))
        .or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT").map(with_path))?;
    if let Err(expected) = http_url(&url) {
        warnings.push(format!("no traces are sent: the endpoint in OTEL_EXPORTER_OTLP_* is not {expected}"));
        return None;
    }
    if for_traces("PROTOCOL").is_some_and(|protocol| protocol == "grpc") {
        warnings.push(
            "traces are sent over HTTP, and not gRPC; name the collector's HTTP port, usually 4318".into(),
        );
    }
    let mut resource = pairs(&variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default());
    let named = resource.extract_if(.., |(name, _)| name == "service.name").last().map(|(_, value)| value);
    let service = variable("OTEL_SERVICE_NAME").or(named).unwrap_or_else(|| "modhost".into());
    Some(Settings { url, headers: headers(warnings), service, resource, sampler: sampler(warnings) })
}

fn with_path(base: String) -> String {
    let (address, query) = base.split_at(base.find('?').unwrap_or(base.len()));
    format!("{}{TRACES_PATH}{query}", address.trim_end_matches('/').trim_end_matches(TRACES_PATH))
}

fn headers(warnings: &mut Vec<String>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs(&for_traces("HEADERS").unwrap_or_default()) {
        match (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            (Ok(name), Ok(value)) => _ = headers.insert(name, value),
            // Not quoted, since it may be a key.
            _ => warnings
                .push("a header in OTEL_EXPORTER_OTLP_HEADERS is ignored: HTTP does not allow it".into()),
        }
    }
    headers
}

fn sampler(warnings: &mut Vec<String>) -> Sampler {
    let name =
        variable("OTEL_TRACES_SAMPLER").unwrap_or_else(|| "parentbased_always_on".into()).to_lowercase();
    let share = match name.trim_start_matches("parentbased_") {
        "always_on" => Some(1.0),
        "always_off" => Some(0.0),
        "traceidratio" => variable("OTEL_TRACES_SAMPLER_ARG").map_or(Some(1.0), |share| share.parse().ok()),
        _ => None,
    };
    match share.filter(|share| (0.0..=1.0).contains(share)) {
        Some(share) => Sampler { share, follows_parent: name.starts_with("parentbased_") },
        None => {
            warnings.push(
                "OTEL_TRACES_SAMPLER is ignored; write always_on, always_off or traceidratio, with or without \
                 parentbased_ before it, and a ratio from 0 to 1 in OTEL_TRACES_SAMPLER_ARG"
                    .into(),
            );
            Sampler { share: 1.0, follows_parent: true }
        }
    }
}

/// Parses a list such as `a=1,b=two%20words`.
fn pairs(text: &str) -> Vec<(String, String)> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    text.split(',')
        .filter_map(|pair| pair.split_once('='))
        .map(|(name, value)| (decode(name), decode(value)))
        .collect()
}

fn for_traces(option: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{option}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{option}")))
}

fn variable(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}
