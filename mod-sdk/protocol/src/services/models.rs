//! Asking a language model, in one form for every provider.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What to ask of a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModelRequest {
    /// One of the operator's connections. Without it: the one that has `model`, or else the default one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    /// One of that connection's models. Without it, its first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The conversation so far, oldest first.
    pub messages: Vec<ModelMessage>,
    /// The tools that the model may ask to have called.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ModelTool>,
    /// The most tokens that it may write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u32>,
    /// How much it varies. Without it, the provider decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// Asks it to think before it answers, where the provider has to be asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
}

/// How hard a model thinks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Effort {
    /// Briefly.
    Low,
    /// As most tasks need.
    Medium,
    /// At length.
    High,
}

/// One turn of a conversation with a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModelMessage {
    /// Whose turn it is.
    pub role: Role,
    /// What they say; for a tool, its result.
    #[serde(default)]
    pub text: String,
    /// A user's pictures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Artifact>,
    /// The calls that the assistant asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ModelToolCall>,
    /// The assistant's turn as its provider needs it back: [`Generation::native`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<Value>,
    /// The call that a tool's result answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// Whether that call failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
}

/// Who speaks in a [`ModelMessage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// Instructions.
    System,
    /// Whoever asks.
    User,
    /// The model.
    Assistant,
    /// The result of a tool that the model asked for.
    Tool,
}

/// A tool that a model may ask to have called. The mod calls it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModelTool {
    /// Up to 64 letters, digits, `_` and `-`.
    pub name: String,
    /// What it does, for the model.
    #[serde(default)]
    pub description: String,
    /// The JSON Schema of its arguments.
    pub input_schema: Value,
}

/// A model's wish to have a tool called.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelToolCall {
    /// The provider's own id, which the result must name.
    pub id: String,
    /// The tool.
    pub name: String,
    /// An object. If what the model wrote is not JSON, that text as a string.
    pub arguments: Value,
}

/// A picture or another file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Artifact {
    /// Such as `image/png`.
    pub media_type: String,
    /// Its bytes, in base64.
    pub base64: String,
}

/// What a model answered, as far as it got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Generation {
    /// The connection that was used.
    pub connection: String,
    /// The model that was asked.
    pub model: String,
    /// The answer.
    pub text: String,
    /// Its reasoning, or the summary of it, where the provider shows that.
    pub thoughts: String,
    /// The calls that it asks for. One that was cut off is left out.
    pub tool_calls: Vec<ModelToolCall>,
    /// The files that it made.
    pub artifacts: Vec<Artifact>,
    /// What it cost.
    pub usage: Usage,
    /// Why the answer is not whole, if it is not.
    pub incomplete: Option<Incomplete>,
    /// What went wrong. The answer is then incomplete too.
    pub error: Option<ModelError>,
    /// What the provider needs back to go on from here, such as signed thoughts. It is opaque.
    pub native: Option<Value>,
}

/// Tokens used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// All that the model read, from a cache or not.
    pub input_tokens: u64,
    /// All that it wrote, thoughts included.
    pub output_tokens: u64,
    /// The part of the input that came from the provider's cache.
    pub cached_tokens: u64,
    /// The part of the output that was thoughts, where the provider says.
    pub thought_tokens: u64,
    /// The provider gave no count, so these are the host's guess.
    pub is_estimate: bool,
}

/// Why a [`Generation`] is not whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Incomplete {
    /// It reached `maxTokens`, or the end of its context.
    MaxTokens,
    /// The model refused, or the provider's filter stopped it.
    Refused,
    /// See [`Generation::error`].
    Error,
    /// Any other reason.
    #[serde(other)]
    Other,
}

/// A provider's failure. It never holds the connection's key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModelError {
    /// `unreachable`, `unauthorized`, `rate_limited`, `context_too_long`, `invalid_request`, `provider_error`,
    /// `malformed_reply`, `too_large`, `timeout` or `cancelled`.
    pub code: String,
    /// The cause.
    pub message: String,
    /// The provider's HTTP status.
    #[serde(default)]
    pub status: Option<u16>,
    /// How long the provider asks callers to wait.
    #[serde(default)]
    pub retry_after_ms: Option<u64>,
}

/// A piece of an answer that is being written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Delta {
    /// More of [`Generation::text`].
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// More of [`Generation::thoughts`].
    #[serde(skip_serializing_if = "String::is_empty")]
    pub thoughts: String,
}

/// A model that the operator offers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModelInfo {
    /// Its connection.
    pub connection: String,
    /// Its name.
    pub model: String,
    /// The connection's adapter, such as `anthropic`.
    pub adapter: String,
    /// The size of its context, if the operator has given it.
    pub context_tokens: Option<u64>,
}

/// What a request would send, found without sending it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Inspection {
    /// The model that would be asked.
    pub model: ModelInfo,
    /// The body that the provider would get.
    pub body: Value,
    /// A guess at the input's tokens.
    pub input_tokens: u64,
    /// The share of that of each message, in order.
    pub message_tokens: Vec<u64>,
    /// The share of the tools.
    pub tool_tokens: u64,
    /// Whether the input and `maxTokens` fit the context, if its size is known.
    pub fits: Option<bool>,
    /// What is left of the mod's budget for today, if it has one.
    pub budget_left: Option<u64>,
}

impl ModelRequest {
    /// One question.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self::default().message(ModelMessage::new(Role::User, prompt))
    }

    /// Puts instructions before all else.
    #[must_use]
    pub fn system(mut self, instructions: impl Into<String>) -> Self {
        self.messages.insert(0, ModelMessage::new(Role::System, instructions));
        self
    }

    /// Adds a turn.
    #[must_use]
    pub fn message(mut self, message: ModelMessage) -> Self {
        self.messages.push(message);
        self
    }

    /// Offers a tool.
    #[must_use]
    pub fn tool(
        mut self,
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
    ) -> Self {
        self.tools.push(ModelTool { name: name.into(), description: description.into(), input_schema });
        self
    }

    /// Sets [`max_tokens`](Self::max_tokens).
    #[must_use]
    pub fn max_tokens(self, most: u32) -> Self {
        Self { max_tokens: Some(most), ..self }
    }
}

impl From<&str> for ModelRequest {
    fn from(prompt: &str) -> Self {
        Self::new(prompt)
    }
}

impl From<String> for ModelRequest {
    fn from(prompt: String) -> Self {
        Self::new(prompt)
    }
}

impl ModelMessage {
    /// A turn of text.
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        let (images, tool_calls, native, tool_call_id, is_error) = Default::default();
        Self { role, text: text.into(), images, tool_calls, native, tool_call_id, is_error }
    }

    /// Adds a picture.
    #[must_use]
    pub fn image(mut self, media_type: impl Into<String>, bytes: &[u8]) -> Self {
        self.images.push(Artifact::new(media_type, bytes));
        self
    }
}

impl ModelToolCall {
    /// For an adapter, or a test.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: Value) -> Self {
        Self { id: id.into(), name: name.into(), arguments }
    }

    /// The turn that answers it, with the tool's result or with why it failed.
    pub fn answer(&self, outcome: Result<String, String>) -> ModelMessage {
        let is_error = outcome.is_err();
        let (Ok(text) | Err(text)) = outcome;
        ModelMessage { tool_call_id: Some(self.id.clone()), is_error, ..ModelMessage::new(Role::Tool, text) }
    }
}

impl Artifact {
    /// Encodes the bytes.
    pub fn new(media_type: impl Into<String>, bytes: &[u8]) -> Self {
        Self { media_type: media_type.into(), base64: STANDARD.encode(bytes) }
    }

    /// Decodes them, unless `base64` is not that.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        STANDARD.decode(&self.base64).ok()
    }
}

impl Generation {
    /// A whole answer of text, for an adapter or a test.
    pub fn of_text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// The assistant's turn, to add to the request that goes on from it.
    pub fn to_message(&self) -> ModelMessage {
        let tool_calls = self.tool_calls.clone();
        let native = self.native.clone();
        ModelMessage { tool_calls, native, ..ModelMessage::new(Role::Assistant, &self.text) }
    }
}

impl ModelError {
    /// With no status and no wait.
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), status: None, retry_after_ms: None }
    }
}

impl fmt::Display for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.code)
    }
}

impl std::error::Error for ModelError {}
