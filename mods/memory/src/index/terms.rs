//! Turns a text into weighted terms.
//!
//! Weights come from a term's kind and place, never from its frequency in the index: frequencies mean nothing
//! among five memories, and would make a score depend on what else is stored.

use std::sync::LazyLock;

use regex::Regex;

use super::lines::Message;
use super::signature::{pattern, steady, without_colours};
use super::words::{self, Kind};

/// However many there are, names weigh this share of the headlines at most, so that others cannot hide a match.
const NAMES_SHARE: f32 = 0.15;
/// The same for details, which in a long log would drown the failure.
const DETAILS_SHARE: f32 = 0.4;
/// What details may weigh beside a headline that says little, such as "error: build failed".
const DETAILS_FLOOR: f32 = 1.5;

pub(super) struct Term {
    pub text: String,
    pub kind: Kind,
    pub weight: f32,
    in_headline: bool,
}

/// A text's distinct terms, weightiest first.
pub(super) struct Terms {
    pub all: Vec<Term>,
    /// Whether the text announces a failure, as keywords and prose do not.
    pub is_failure: bool,
}

impl Kind {
    pub fn weight(self) -> f32 {
        match self {
            Self::Common => 0.3,
            Self::Name => 0.5,
            Self::Word => 1.0,
            Self::Code => 2.0,
        }
    }
}

impl Terms {
    pub fn of_output(text: &str) -> Self {
        let message = Message::of(&without_colours(text));
        let is_failure = !message.headlines.is_empty();
        let mut all = Vec::new();
        read(&message.headlines, true, &mut all);
        read(&message.details, !is_failure, &mut all);
        deduplicate(&mut all);

        let is_name = |term: &Term| term.kind == Kind::Name;
        let headlines = total(&all, |term| term.in_headline && !is_name(term));
        let details = (headlines * DETAILS_SHARE).max(DETAILS_FLOOR);
        cap(&mut all, details, |term| !term.in_headline && !is_name(term));
        let names = total(&all, |term| !is_name(term)).max(1.0) * NAMES_SHARE;
        cap(&mut all, names, is_name);
        all.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        Self { all, is_failure }
    }

    pub fn of_prose(text: &str) -> Self {
        let mut all = Vec::new();
        read(text, true, &mut all);
        deduplicate(&mut all);
        Self { all, is_failure: false }
    }
}

fn read(text: &str, in_headline: bool, terms: &mut Vec<Term>) {
    static NOISE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\[(?:REDACTED[^\]\n]*|USER|EMAIL)\]|[\w.-]+\.\w+(?::#| line #)"));
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r#"`[^`'\n]{1,60}[`']|‘[^’\n]{1,60}’|"[^"\s]{1,60}"|(?-u:\B)'[^'\n]{1,60}'"#,
            r"|[$@%&]\w+|\w+(?:(?:\.|::)\w+)+|\w+\(|: \w+ is not (?:defined|iterable|a )",
        ))
    });

    if text.is_empty() {
        return;
    }
    let text = steady(text);
    let text = NOISE.replace_all(&text, " ");
    let mut push = |text, kind: Kind| terms.push(Term { text, kind, weight: kind.weight(), in_headline });
    let mut from = 0;
    for found in NAME.find_iter(&text) {
        // JavaScript does not quote the name in "x is not defined"; the words after it are the message.
        let name = match found.as_str().split_once(" is not ") {
            Some((name, _)) if name.starts_with(':') => name,
            _ => found.as_str(),
        };
        split(&text[from..found.start()], false, &mut push);
        split(name, true, &mut push);
        // Only its punctuation tells "expected ';'" from "expected ')'".
        if let [_, mark, _] = name.chars().take(4).collect::<Vec<_>>()[..]
            && mark.is_ascii_punctuation()
        {
            push(format!("mark{}", u32::from(mark)), Kind::Word);
        }
        from = found.start() + name.len();
    }
    split(&text[from..], false, &mut push);
}

fn split(text: &str, named: bool, push: &mut impl FnMut(String, Kind)) {
    for word in text.split(|c: char| !(c.is_alphanumeric() || c == '_') || words::is_unspaced(c)) {
        if let Some((term, kind)) = words::term(word, named) {
            push(term, kind);
        }
    }
    if !text.is_ascii() {
        for run in text.split(|c: char| !(words::is_unspaced(c) && c.is_alphanumeric())) {
            let run: Vec<char> = run.chars().collect();
            run.windows(run.len().clamp(1, 2)).for_each(|pair| push(pair.iter().collect(), Kind::Word));
        }
    }
}

/// Keeps each term's most telling use.
fn deduplicate(terms: &mut Vec<Term>) {
    let rank = |term: &Term| (term.in_headline, term.kind);
    terms.sort_unstable_by(|a, b| a.text.cmp(&b.text).then_with(|| rank(b).cmp(&rank(a))));
    terms.dedup_by(|a, b| a.text == b.text);
}

fn total(terms: &[Term], chosen: impl Fn(&Term) -> bool) -> f32 {
    terms.iter().filter(|term| chosen(term)).map(|term| term.weight).sum()
}

fn cap(terms: &mut [Term], most: f32, chosen: impl Fn(&Term) -> bool) {
    let sum = total(terms, &chosen);
    if sum > most {
        terms.iter_mut().filter(|term| chosen(term)).for_each(|term| term.weight *= most / sum);
    }
}
