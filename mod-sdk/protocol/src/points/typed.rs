//! A point as a Rust value, which an application and its mods share.

use std::{fmt, marker::PhantomData, time::Duration};

use super::{Declaration, Mode, OnFailure};

/// Each mod gets the value so far, in order, and passes, replaces or rejects it.
pub type Chain<T> = Point<kind::Chain, T, T>;

/// Mods are asked in order, until one gives an output.
pub type First<I, O> = Point<kind::First, I, O>;

/// All mods are asked at once, and each may give an output.
pub type All<I, O> = Point<kind::All, I, O>;

/// An extension point with the input `I` and the output `O`: a [`Chain`], a [`First`] or an [`All`].
pub struct Point<K, I, O> {
    name: &'static str,
    timeout: Option<Duration>,
    on_failure: OnFailure,
    types: PhantomData<fn(K, I) -> O>,
}

/// How a point combines its mods.
pub trait Kind: 'static {
    #[doc(hidden)]
    const MODE: Mode;
}

/// The kinds of [`Point`].
pub mod kind {
    use super::{Kind, Mode};

    /// See [`Chain`](super::Chain).
    pub enum Chain {}
    /// See [`First`](super::First).
    pub enum First {}
    /// See [`All`](super::All).
    pub enum All {}

    impl Kind for Chain {
        const MODE: Mode = Mode::Chain;
    }

    impl Kind for First {
        const MODE: Mode = Mode::First;
    }

    impl Kind for All {
        const MODE: Mode = Mode::All;
    }
}

impl<K: Kind, I, O> Point<K, I, O> {
    /// A point that gives each mod 10 seconds, and fails if a mod does.
    pub const fn new(name: &'static str) -> Self {
        Self { name, timeout: None, on_failure: OnFailure::Reject, types: PhantomData }
    }

    /// How long a run waits for each mod, a restart included.
    #[must_use]
    pub const fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// A run leaves out a mod that is down, late or wrong. A rejection still ends it.
    #[must_use]
    pub const fn skip_failures(self) -> Self {
        Self { on_failure: OnFailure::Skip, ..self }
    }

    /// Its name in a manifest's `extends`.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// Without its schemas.
    #[doc(hidden)]
    pub fn declaration(&self) -> Declaration {
        Declaration {
            mode: K::MODE,
            input_schema: None,
            output_schema: None,
            timeout_ms: self.timeout.map(|timeout| timeout.as_millis().try_into().unwrap_or(u64::MAX)),
            on_failure: self.on_failure,
        }
    }
}

impl<K, I, O> Clone for Point<K, I, O> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, I, O> Copy for Point<K, I, O> {}

impl<K: Kind, I, O> fmt::Debug for Point<K, I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({:?})", K::MODE, self.name)
    }
}
