//! Full-text search over memories: FTS5 finds those that share a word with the query, and `score` ranks them.

mod lines;
mod score;
mod signature;
mod terms;
#[cfg(test)]
mod tests;
mod words;

use std::collections::HashMap;

use rusqlite::Connection;

use self::score::{Memory, Query};
pub use self::signature::signature;
use self::terms::Terms;
use self::words::Kind;

/// The score from which a playbook is pushed at an agent unasked. `benches/README.md` has its error rates.
pub const CONFIDENT: f64 = 0.7;

/// FTS5 visits each term of a query for each row, so only the weightiest fetch candidates. All are scored.
const MAX_FETCHING_TERMS: usize = 256;

/// An index in memory, to be filled from the records at start.
pub struct Index {
    connection: Connection,
    rows: HashMap<String, i64>,
    entries: HashMap<i64, (String, Memory)>,
    last_row: i64,
}

/// What is searchable of a memory.
#[derive(Clone, Copy, Debug)]
pub struct Document<'a> {
    /// The failure as it was printed; empty for a rule.
    pub error: &'a str,
    /// The title, cause and fix, in prose.
    pub notes: &'a str,
}

/// A memory that is related to the query.
#[derive(Clone, Debug, PartialEq)]
pub struct Hit {
    pub id: String,
    /// From 0 to 1. It depends on the query and this memory alone, so it is comparable between queries.
    pub score: f64,
}

impl Index {
    pub fn new() -> rusqlite::Result<Self> {
        let connection = Connection::open_in_memory()?;
        // The transaction stays open: nothing here is durable, and FTS5 writes a segment at every commit.
        connection.execute_batch(
            "CREATE VIRTUAL TABLE memories USING fts5(
                 terms, content = '', contentless_delete = 1, detail = none, tokenize = ascii
             );
             BEGIN",
        )?;
        Ok(Self { connection, rows: HashMap::new(), entries: HashMap::new(), last_row: 0 })
    }

    /// Adds a memory, or replaces the one with this id.
    pub fn put(&mut self, id: &str, document: Document<'_>) -> rusqlite::Result<()> {
        self.remove(id)?;
        let (error, notes) = (Terms::of_output(document.error), Terms::of_prose(document.notes));
        let words: Vec<_> = error.all.iter().chain(&notes.all).map(|term| term.text.as_str()).collect();
        self.last_row += 1;
        self.connection
            .prepare_cached("INSERT INTO memories (rowid, terms) VALUES (?, ?)")?
            .execute((self.last_row, words.join(" ")))?;
        self.rows.insert(id.to_owned(), self.last_row);
        self.entries.insert(self.last_row, (id.to_owned(), Memory::new(&error, &notes)));
        Ok(())
    }

    /// Forgets a memory. An unknown id is no error.
    pub fn remove(&mut self, id: &str) -> rusqlite::Result<()> {
        if let Some(&row) = self.rows.get(id) {
            self.connection.prepare_cached("DELETE FROM memories WHERE rowid = ?")?.execute([row])?;
            self.rows.remove(id);
            self.entries.remove(&row);
        }
        Ok(())
    }

    /// The related memories whose ids `admits` accepts, best first. Any text is a valid query.
    pub fn search(
        &self,
        query: &str,
        limit: usize,
        admits: impl Fn(&str) -> bool,
    ) -> rusqlite::Result<Vec<Hit>> {
        let terms = Terms::of_output(query);
        let Some(expression) = candidates(&terms) else { return Ok(Vec::new()) };
        let query = Query::new(&terms);
        let mut select =
            self.connection.prepare_cached("SELECT rowid FROM memories WHERE memories MATCH ?")?;
        let mut related = Vec::new();
        for row in select.query_map([expression], |row| row.get::<_, i64>(0))? {
            if let Some((id, memory)) = self.entries.get(&row?)
                && let Some(score) = query.score(memory)
            {
                related.push((score, id));
            }
        }
        related.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(b.1)));
        let admitted = related.into_iter().filter(|(_, id)| admits(id)).take(limit);
        Ok(admitted.map(|(score, id)| Hit { id: id.clone(), score }).collect())
    }
}

/// The FTS5 expression for the memories that are worth scoring.
fn candidates(terms: &Terms) -> Option<String> {
    // A term holds only letters and digits, so it cannot leave its quotes.
    let quoted = |common: bool| -> Vec<String> {
        let chosen = terms.all.iter().filter(|term| (term.kind == Kind::Common) == common);
        chosen.take(MAX_FETCHING_TERMS).map(|term| format!("\"{}\"", term.text)).collect()
    };
    let (mut any, common) = (quoted(false), quoted(true));
    // Some messages have only common words ("x is not a function"), which say something together.
    let common_leads = terms.all.first().is_some_and(|term| term.kind == Kind::Common);
    if common_leads && common.len() > 1 {
        any.push(format!("({})", common.join(" AND ")));
    }
    (!any.is_empty()).then(|| any.join(" OR "))
}
