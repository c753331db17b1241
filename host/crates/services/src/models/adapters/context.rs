//! Keeps a model from answering a prompt of which it has read only a part.
//!
//! Ollama says nothing when a prompt passes its context. It drops the oldest messages and then the start of the last,
//! and counts the tokens that are left. That count is the only sign.

use modhost_protocol::services::{ModelError, ModelRequest};

use super::estimate;

/// The smallest context that Ollama has had by default.
const SMALLEST_CONTEXT: u64 = 2048;

/// Fails if the estimated input and the answer that is asked for pass the connection's context.
pub fn check_fit(request: &ModelRequest, context: u64) -> Result<(), ModelError> {
    let input = estimate(request).total;
    let output = u64::from(request.max_tokens.unwrap_or(0));
    if input + output <= context {
        return Ok(());
    }
    let answer = if output > 0 { format!(" and asks for {output} more") } else { String::new() };
    Err(too_long(format!(
        "the request holds about {input} tokens{answer}, and the connection's context is {context}; shorten it"
    )))
}

/// Fails if the provider's own count of the input leaves no room for an answer, as when it has cut the input to fit.
pub fn check_room(counted: u64, context: u64) -> Result<(), ModelError> {
    if counted == context || counted + 1 == context {
        return Err(too_long(format!(
            "the request fills the connection's context of {context} tokens; shorten it"
        )));
    }
    Ok(())
}

/// Fails if the provider's count shows that it cut the prompt. Only for providers that are known to do so silently,
/// since others may leave cached tokens out of their count.
pub fn check_count(request: &ModelRequest, counted: u64) -> Result<(), ModelError> {
    let estimated = estimate(request).total;
    // Some versions cut a prompt to exactly the context, which is by custom a power of two.
    let is_a_context = counted >= SMALLEST_CONTEXT && counted.is_power_of_two() && counted < estimated;
    if counted > 0 && (is_a_context || counted < fewest_tokens(request)) {
        return Err(too_long(format!(
            "the provider read only {counted} of the request's about {estimated} tokens; shorten it, or start Ollama with a larger OLLAMA_CONTEXT_LENGTH"
        )));
    }
    Ok(())
}

/// A lower bound on the messages' tokens. A token does not span two words, and five characters of a script
/// without spaces take at least one. A tenth is taken off for the exceptions.
fn fewest_tokens(request: &ModelRequest) -> u64 {
    // Ollama leaves out the thoughts that an earlier answer begins with.
    let texts = request.messages.iter().filter_map(|message| message.text.rsplit("</think>").next());
    let of_word = |word: &str| {
        let wide = word.chars().filter(|c| c.len_utf8() > 2).count();
        (wide / 5).max(word.len().div_ceil(32)).max(1) as u64
    };
    let words = texts.flat_map(str::split_whitespace).filter(|word| word.contains(char::is_alphanumeric));
    let parts = words.flat_map(|word| word.split(|c: char| c.is_ascii_punctuation() && c != '\''));
    parts.filter(|part| !part.is_empty()).map(of_word).sum::<u64>() * 9 / 10
}

fn too_long(message: String) -> ModelError {
    ModelError::new("context_too_long", message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_below_what_the_words_need_is_a_cut() {
        let is_cut = |text: &str, times, counted| {
            check_count(&ModelRequest::new(text.repeat(times)), counted).is_err()
        };
        assert!(is_cut("some plain words ", 2000, 2050));
        assert!(is_cut("some plain words ", 1400, 4096));
        assert!(is_cut("这是一个很长的句子", 3000, 2050));
        assert!(is_cut(r#"{"key":"value"},"#, 3000, 2050));
        assert!(!is_cut("some plain words ", 2000, 6010));
        // The estimate is far too high for these.
        assert!(!is_cut("                internationalization ", 1000, 1100));
        assert!(!is_cut("----------------", 1000, 260));
    }

    #[test]
    fn the_answer_must_fit_too() {
        let request = ModelRequest::new("word ".repeat(40));
        assert_eq!(check_fit(&request, 54), Ok(()));
        assert_eq!(check_fit(&request, 53).unwrap_err().code, "context_too_long");
        assert_eq!(check_fit(&request.max_tokens(10), 63).unwrap_err().code, "context_too_long");
    }
}
