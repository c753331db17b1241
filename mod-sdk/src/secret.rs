use std::fmt;

use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

/// A value that cannot be printed or returned by accident: it has no `Display` and no `Serialize`.
///
/// ```
/// let key = mod_sdk::Secret::new("hunter2");
/// assert_eq!(format!("{key:?}"), "Secret(…)");
/// assert!(key.matches("hunter2"));
/// assert_eq!(key.expose(), "hunter2");
/// ```
#[derive(Clone)]
pub struct Secret(Zeroizing<String>);

impl Secret {
    /// Wraps a value. This copy of it is wiped from memory when dropped.
    pub fn new(value: impl Into<String>) -> Self {
        Self(Zeroizing::new(value.into()))
    }

    /// The value itself.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Compares in constant time, so that a caller cannot guess the value piece by piece.
    pub fn matches(&self, shown: impl AsRef<[u8]>) -> bool {
        self.0.as_bytes().ct_eq(shown.as_ref()).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(…)")
    }
}
