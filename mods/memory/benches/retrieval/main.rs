//! Retrieval quality and speed on a fixture of real errors. `../README.md` has the method and the figures.
//!
//! With `-- --tune` it loads only the tuning half, and lists what goes wrong in it.

mod overlap;

use std::collections::HashSet;
use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use memory::index::{CONFIDENT, Document, Index, signature};
use serde::Deserialize;

use crate::overlap::Overlap;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const MEMORIES: usize = 10_000;
const UNRELATED: &str = include_str!("../fixture/unrelated.txt");

#[derive(Deserialize)]
struct Fixture {
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    id: String,
    held_out: bool,
    stored: String,
    query: String,
}

fn main() -> Result {
    let Fixture { mut cases } = serde_json::from_str(include_str!("../fixture/errors.json"))?;
    let tuning = std::env::args().any(|argument| argument == "--tune");
    cases.retain(|case| !(tuning && case.held_out));
    let mut index = Index::new()?;
    for case in &cases {
        index.put(&case.id, Document { error: &case.stored, notes: "" })?;
    }
    let overlap = Overlap::new(cases.iter().map(|case| (case.id.as_str(), case.stored.as_str())));
    let distinct: HashSet<_> = cases.iter().map(|case| signature(&case.stored)).collect();
    println!("{} errors, {} distinct signatures", cases.len(), distinct.len());

    if tuning {
        list_mistakes(&index, &cases)?;
    } else {
        quality("held-out half", &index, &overlap, cases.iter().filter(|case| case.held_out))?;
    }
    quality("all loaded", &index, &overlap, cases.iter())?;
    let baseline = UNRELATED.lines().filter(|query| !overlap.search(query).is_empty()).count();
    println!("\nunrelated prose with a result: {}; token overlap {baseline}", unrelated(&index)?);
    speed(&cases)
}

fn quality<'a>(
    title: &str,
    index: &Index,
    overlap: &Overlap,
    cases: impl Iterator<Item = &'a Case>,
) -> Result {
    const ROWS: [&str; 5] = ["top-1", "top-5", "top-1 at CONFIDENT", "absent: a result", "absent: CONFIDENT"];
    let (mut ours, mut theirs, mut count) = ([0; 5], [0; 5], 0);
    for case in cases {
        let hits = index.search(&case.query, 5, |_| true)?;
        // Scores do not depend on other memories, so filtering one out equals never having stored it.
        let others = index.search(&case.query, 1, |id| id != case.id)?;
        let first = hits.first().filter(|hit| hit.id == case.id);
        let found = [
            first.is_some(),
            hits.iter().any(|hit| hit.id == case.id),
            first.is_some_and(|hit| hit.score >= CONFIDENT),
            !others.is_empty(),
            others.iter().any(|hit| hit.score >= CONFIDENT),
        ];
        let ranked = overlap.search(&case.query);
        let within = |top| ranked.iter().take(top).any(|id| *id == case.id);
        let baseline = [within(1), within(5), false, ranked.iter().any(|id| *id != case.id), false];
        for row in 0..ROWS.len() {
            ours[row] += u32::from(found[row]);
            theirs[row] += u32::from(baseline[row]);
        }
        count += 1;
    }
    let share = |part: u32| format!("{part} ({:.1}%)", 100.0 * f64::from(part) / f64::from(count));
    println!("\n{:<28}{:>14}{:>16}", format!("{title}, {count} queries"), "index", "token overlap");
    for (row, name) in ROWS.iter().enumerate() {
        let baseline = if name.contains("CONFIDENT") { "-".to_owned() } else { share(theirs[row]) };
        println!("{name:<28}{:>14}{baseline:>16}", share(ours[row]));
    }
    Ok(())
}

fn list_mistakes(index: &Index, cases: &[Case]) -> Result {
    for case in cases {
        let hits = index.search(&case.query, 3, |_| true)?;
        if !matches!(&hits[..], [only] if only.id == case.id && only.score >= CONFIDENT) {
            let hits: Vec<_> = hits.iter().map(|hit| format!("{} {:.2}", hit.id, hit.score)).collect();
            println!("{}: {}", case.id, hits.join(", "));
        }
    }
    Ok(())
}

fn unrelated(index: &Index) -> Result<String> {
    let mut answered = 0;
    for query in UNRELATED.lines() {
        answered += index.search(query, 1, |_| true)?.len();
    }
    Ok(format!("{answered} of {}", UNRELATED.lines().count()))
}

/// The memories are copies of the fixture's, each with a name of its own and 30 words of another as its notes.
fn speed(cases: &[Case]) -> Result {
    let others = cases.iter().cycle().skip(7);
    let memories = cases.iter().cycle().zip(others).take(MEMORIES).enumerate().map(|(n, (case, other))| {
        let notes = other.stored.split_whitespace().take(30).collect::<Vec<_>>().join(" ");
        (n.to_string(), format!("{}in job_n{n}", case.stored), notes)
    });
    let memories: Vec<_> = memories.collect();
    let start = Instant::now();
    let mut index = Index::new()?;
    for (id, error, notes) in &memories {
        index.put(id, Document { error, notes })?;
    }
    println!("\n{MEMORIES} memories: built in {:.2?}", start.elapsed());
    println!("unrelated prose with a result: {}", unrelated(&index)?);

    let queries = cases.iter().cycle().take(cases.len() * 10).map(|case| case.query.as_str());
    time("search", queries, |query| Ok(index.search(query, 5, |_| true)?))?;
    let log: String = cases.iter().step_by(3).flat_map(|case| case.query.chars()).take(12 * 1024).collect();
    time("search, 12 KB of mixed errors", [log.as_str(); 100], |log| Ok(index.search(log, 5, |_| true)?))?;
    time("signature, the same 12 KB", [log.as_str(); 100], |log| Ok(signature(log)))
}

fn time<'a, T>(
    title: &str,
    inputs: impl IntoIterator<Item = &'a str>,
    work: impl Fn(&str) -> Result<T>,
) -> Result {
    let mut times = Vec::new();
    for input in inputs {
        let start = Instant::now();
        black_box(work(input)?);
        times.push(start.elapsed());
    }
    times.sort();
    let percentile = |percent: usize| times[(times.len() - 1) * percent / 100];
    println!("{title}: median {:.2?}, p99 {:.2?}", percentile(50), percentile(99));
    Ok(())
}
