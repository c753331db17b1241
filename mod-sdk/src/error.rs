use std::{error::Error as StdError, fmt};

use modhost_protocol::{
    contract::{code, fault},
    messages::ErrorData,
    peer::{CallError, Fault},
    services::{ModelError, STORE_UNAVAILABLE, ServiceError},
};

/// What a handler returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a handler failed.
///
/// `?` turns any ordinary error, `anyhow`'s and plain text included, into one that stays private: the caller
/// gets a 500, and the detail goes to the mod's log. [`Error::status`] makes one that is the caller's to see.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::{Error, Path, Result};
///
/// async fn page(Path(number): Path<u32>) -> Result<String> {
///     if number == 0 {
///         return Err(Error::bad_request("pages start at 1"));
///     }
///     Ok(std::fs::read_to_string(format!("pages/{number}.txt"))?)
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().get("/pages/{number}", page)).await?;
/// assert_eq!(host.get("/pages/0").await?.error(), Some("pages start at 1"));
/// assert_eq!(host.get("/pages/404").await?.status(), 500);
/// # Ok(()) }
/// ```
// It does not implement `std::error::Error`: that would collide with the conversion from every other error.
pub struct Error {
    status: Option<u16>,
    cause: Box<dyn StdError + Send + Sync>,
}

impl Error {
    /// Shows `message` to the caller under an HTTP status from 400 to 499. With any other status it stays private.
    pub fn status(status: u16, message: impl Into<String>) -> Self {
        Self { status: Some(status), cause: message.into().into() }
    }

    /// A 400 with this message.
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::status(400, message)
    }

    /// A 403 with this message.
    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::status(403, message)
    }

    /// A 404 with this message.
    pub fn not_found(message: impl Into<String>) -> Self {
        Self::status(404, message)
    }

    /// Rejects the input of an [extension point](crate::Mod::extend), with words for the application's user. Any error
    /// with a status from 400 to 499 does.
    pub fn reject(reason: impl Into<String>) -> Self {
        Self::status(422, reason)
    }

    pub(crate) fn is_callers(&self) -> bool {
        self.status.is_some_and(|status| (400..500).contains(&status))
    }

    /// The status that the error was made with.
    pub fn status_code(&self) -> Option<u16> {
        self.status
    }

    /// The stable name of a [service](crate::services)'s refusal, such as `permission_denied`, or of a model's
    /// failure, such as `rate_limited`. Other errors have none.
    pub fn code(&self) -> Option<&str> {
        code_of(&*self.cause)
    }

    /// The error underneath, to downcast or to hand to code that wants a standard error.
    pub fn into_inner(self) -> Box<dyn StdError + Send + Sync> {
        self.cause
    }

    /// Why a request to the host failed. A refusal keeps its code.
    pub(crate) fn of_request(error: CallError) -> Self {
        match error {
            CallError::Remote(fault) => ServiceError::from(fault).into(),
            other => other.to_string().into(),
        }
    }

    pub(crate) fn into_fault(self) -> Fault {
        let mut causes = std::iter::successors(Some(&*self.cause as &dyn StdError), |&cause| cause.source());
        let passed_on = causes.find_map(|cause| code_of(cause).filter(|code| *code == STORE_UNAVAILABLE));
        match (self.status, passed_on) {
            (None, None) => fault(code::FAILED, self.to_string()),
            (status, name) => {
                let data = ErrorData { status, code: name.map(Into::into) };
                Fault::owned(code::FAILED, self.to_string(), Some(data))
            }
        }
    }
}

fn code_of<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a str> {
    let refusal = error.downcast_ref::<ServiceError>().map(|error| &error.code);
    refusal.or_else(|| error.downcast_ref::<ModelError>().map(|error| &error.code)).map(String::as_str)
}

impl<E: Into<Box<dyn StdError + Send + Sync>>> From<E> for Error {
    fn from(cause: E) -> Self {
        Self { status: None, cause: cause.into() }
    }
}

/// The message, then each of its causes.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause)?;
        std::iter::successors(self.cause.source(), |&cause| cause.source())
            .try_for_each(|cause| write!(f, ": {cause}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.status.iter().try_for_each(|status| write!(f, "{status}: "))?;
        write!(f, "{self}")
    }
}
