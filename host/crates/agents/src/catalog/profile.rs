//! An agent's profile: Markdown documents that it receives as the server's instructions.

use modhost_common::error::{Code, Result};
use modhost_protocol::text::excerpt;

use super::{Catalog, queries};

pub const RULES: &str = "RULES";
/// In the order in which an agent reads them.
pub const DOCUMENTS: [&str; 5] = ["SOUL", RULES, "ORIENTATION", "PREFERENCES", "TOOLS"];
const MAX_CHARACTERS: usize = 48_000;

/// Returns a document's canonical name. Forms such as `rules` and `RULES.md` are accepted too.
pub fn document_name(typed: &str) -> Result<&'static str> {
    let name = typed.to_ascii_uppercase();
    DOCUMENTS.into_iter().find(|known| *known == name.trim_end_matches(".MD")).ok_or_else(|| {
        Code::InvalidArguments
            .because(format!("a profile has no document `{}`", excerpt(typed)))
            .fix(format!("name one of {}", DOCUMENTS.join(", ")))
    })
}

impl Catalog {
    /// Returns the agent's documents in reading order.
    pub async fn profile(&self, agent: &str) -> Result<Vec<(&'static str, String)>> {
        let mut stored = queries::profile(&self.store, agent).await?;
        Ok(DOCUMENTS.into_iter().filter_map(|name| Some((name, stored.remove(name)?))).collect())
    }

    /// A blank document is deleted.
    pub async fn set_profile_document(&self, agent: &str, name: &str, markdown: &str) -> Result<()> {
        let name = document_name(name)?;
        let length = markdown.chars().count();
        if length > MAX_CHARACTERS {
            return Err(Code::TooLarge
                .because(format!("the document has {length} characters, and the limit is {MAX_CHARACTERS}"))
                .fix("move what is seldom needed into a skill"));
        }
        queries::set_profile_document(
            &self.store,
            agent,
            name,
            if markdown.trim().is_empty() { "" } else { markdown },
        )
        .await
    }
}
