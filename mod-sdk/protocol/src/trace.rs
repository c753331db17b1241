//! W3C trace context, and the spans that a mod reports.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    time::UNIX_EPOCH,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value};

/// A span, as its children name it: `00-TRACE-SPAN-FLAGS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub trace_id: u128,
    pub span_id: u64,
    /// Whether the trace is being recorded.
    pub is_sampled: bool,
}

/// The parameters of `span`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpanReport {
    /// The parent span.
    pub traceparent: TraceParent,
    /// The span's id, as 16 hexadecimal digits.
    pub id: String,
    pub name: String,
    /// Counted from the Unix epoch. Nanoseconds would not fit a JavaScript number.
    pub start_micros: u64,
    pub end_micros: u64,
    #[serde(default)]
    pub attributes: Map<String, Value>,
    #[serde(default)]
    pub failed: bool,
}

impl TraceParent {
    /// The name of the HTTP header, and of the field in a request's parameters.
    pub const NAME: &str = "traceparent";

    pub fn new_trace() -> Self {
        let trace_id = u128::from(random_id()) << 64 | u128::from(random_id());
        Self { trace_id, span_id: random_id(), is_sampled: true }
    }

    #[must_use]
    pub fn child(self) -> Self {
        Self { span_id: random_id(), ..self }
    }

    /// A later version may have more fields.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim().split('-');
        let version = hexadecimal(fields.next()?, 2).filter(|version| *version != 0xff)?;
        let trace_id = hexadecimal(fields.next()?, 32).filter(|id| *id != 0)?;
        let span_id = Self::parse_span_id(fields.next()?)?;
        let is_sampled = hexadecimal(fields.next()?, 2)? & 1 == 1;
        (version > 0 || fields.next().is_none()).then_some(Self { trace_id, span_id, is_sampled })
    }

    pub fn parse_span_id(text: &str) -> Option<u64> {
        hexadecimal(text, 16).filter(|id| *id != 0)?.try_into().ok()
    }

    /// Reads `traceparent` from a request's parameters.
    pub fn in_params(params: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Traced {
            traceparent: Option<TraceParent>,
        }

        serde_json::from_str::<Traced>(params).ok()?.traceparent
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, u8::from(self.is_sampled))
    }
}

impl Serialize for TraceParent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TraceParent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom("it is not a W3C traceparent"))
    }
}

pub fn now_in_micros() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros().try_into().unwrap_or(u64::MAX))
}

/// Each `RandomState` has new keys, from the system's random source by way of a counter. No id is zero.
fn random_id() -> u64 {
    RandomState::new().hash_one(0_u8).max(1)
}

fn hexadecimal(text: &str, digits: usize) -> Option<u128> {
    let is_fit = text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    u128::from_str_radix(text, 16).ok().filter(|_| is_fit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_traceparent_is_read_by_the_rules_of_the_w3c() {
        let good = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
        let read = |text: &str| TraceParent::parse(text).map(|parent| parent.to_string());
        for same in [good.into(), good.replace("-01", "-03"), format!("cc{}-more", &good[2..])] {
            assert_eq!(read(&same).as_deref(), Some(good));
        }
        for bad in [
            format!("{good}-more"),
            format!("ff{}", &good[2..]),
            good.to_uppercase(),
            good.replace("-00f", "-+0f"),
            good.replace("00f067aa0ba902b7", &"0".repeat(16)),
            good.replace("4bf92f3577b34da6a3ce929d0e0e4736", &"0".repeat(32)),
            good[..54].into(),
        ] {
            assert_eq!(read(&bad), None, "{bad}");
        }
    }
}
