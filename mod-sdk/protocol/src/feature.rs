use serde::{Deserialize, Deserializer, Serialize, de::value};

/// An optional part of the protocol. It is in use when both sides list it in `hello`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Feature {
    /// A route's body may follow its message as plain bytes.
    Attachments,
    /// A route may answer with a stream.
    Streams,
    /// A mod may report spans. A host lists it only while tracing is on.
    Traces,
    Scheduler,
    Events,
    Hooks,
    /// The `storage` methods, and transactional calls.
    Storage,
    /// Extension points, `mods.call`, and the views of a user's data.
    Points,
    /// WebSockets and event streams that the host holds.
    Sockets,
    /// `streamBody`, `maxBodyBytes`, and routes for any method.
    Uploads,
    /// With `attachments`: a request's headers may be attached too, as [`HeaderLines`](crate::HeaderLines).
    HeaderLines,
}

impl Feature {
    pub const ALL: [Self; 11] = [
        Self::Attachments,
        Self::Streams,
        Self::Traces,
        Self::Scheduler,
        Self::Events,
        Self::Hooks,
        Self::Storage,
        Self::Points,
        Self::Sockets,
        Self::Uploads,
        Self::HeaderLines,
    ];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::deserialize(value::StrDeserializer::<value::Error>::new(name)).ok()
    }
}

/// For `deserialize_with`: skips the names that this version does not know, since the other side may be newer.
pub(crate) fn known_features<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Feature>, D::Error> {
    let names = Option::<Vec<String>>::deserialize(deserializer)?;
    Ok(names.iter().flatten().filter_map(|name| Feature::named(name)).collect())
}
