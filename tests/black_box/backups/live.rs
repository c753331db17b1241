//! A mod's databases, backed up while they are written to.

use super::*;

/// Moves amounts between rows that lie on different pages, so a torn copy has the wrong sum.
const WRITER: &str = r#"
import random, sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=60)
db.executescript(f"""PRAGMA journal_mode = {sys.argv[2]}; PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 20;
    CREATE TABLE accounts (id INTEGER PRIMARY KEY, amount, padding);
    WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 1500)
    INSERT INTO accounts SELECT id, 0, zeroblob(3000) FROM n; PRAGMA user_version = 0""")
for commits in range(1, 10**7):
    for amount in [1, -1] * 5:
        db.execute("UPDATE accounts SET amount = amount + ? WHERE id = ?", (amount, random.randint(1, 1500)))
    db.execute(f"PRAGMA user_version = {commits}")
    db.commit()
    if commits % 100 == 0:
        print(commits, flush=True)
"#;
const READER: &str = r#"
import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
queries = ["PRAGMA integrity_check", "SELECT SUM(amount) FROM accounts", "PRAGMA user_version"]
print(*(db.execute(query).fetchone()[0] for query in queries))
"#;

#[test]
#[ignore = "needs python3, which tests/run installs"]
fn a_database_that_is_being_written_comes_back_sound_with_all_that_was_committed() {
    let (original, modes) = (small_root(), ["WAL", "DELETE"]);
    let python = |script: &str, database: PathBuf| {
        let mut command = original.command_at("python3");
        command.args(["-c", script]).arg(database);
        command
    };
    let mut writers =
        modes.map(|mode| Running::spawn(python(WRITER, original.data("m").join(mode)).arg(mode)));
    for _ in 0..3 {
        let committed = writers.each_ref().map(|writer| {
            until_some("it has written", || writer.stdout().lines().last()?.parse::<u32>().ok())
        });
        let restored = Host::new();
        assert!(!restored.cli(&["restore", &back_up(&original)]).stderr.contains("may be damaged"));
        for (mode, committed) in modes.into_iter().zip(committed) {
            let found = Done::of(&mut python(READER, restored.data("m").join(mode)), b"");
            let commits = found.stdout.trim().strip_prefix("ok 0 ").and_then(|count| count.parse().ok());
            assert!(commits >= Some(committed), "{mode}: {found:?}");
        }
    }
    writers.iter_mut().for_each(|writer| assert!(!writer.has_ended(), "{}", writer.stderr()));
}
