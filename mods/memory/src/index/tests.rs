use super::*;

const MOVED: &str = "error[E0382]: borrow of moved value: `config`
 --> /home/[USER]/shop/src/main.rs:4:20
  |
3 |     let other = config;
  |                 ------ value moved here
4 |     println!(\"{config}\");
  |                ^^^^^^ value borrowed here after move";
const RESET: &str =
    "Error: read ECONNRESET\n    at TCP.onStreamRead (node:internal/stream_base_commons:217:20)";
const RULE: &str = "Database migrations must be reversible: write the down step, and test it on a copy.";

fn python(message: &str) -> String {
    format!(
        "Traceback (most recent call last):\n  File \"/a/b.py\", line 3, in <module>\n    go()\n{message}"
    )
}

fn index(documents: &[(&str, &str, &str)]) -> Index {
    let mut index = Index::new().unwrap();
    for &(id, error, notes) in documents {
        index.put(id, Document { error, notes }).unwrap();
    }
    index
}

fn hits(index: &Index, query: &str) -> Vec<Hit> {
    index.search(query, 5, |_| true).unwrap()
}

fn ids(index: &Index, query: &str) -> Vec<String> {
    hits(index, query).into_iter().map(|hit| hit.id).collect()
}

#[test]
fn an_index_can_move_between_threads() {
    let index = index(&[("reset", RESET, "")]);
    assert_eq!(std::thread::spawn(move || ids(&index, RESET)).join().unwrap(), ["reset"]);
}

#[test]
fn other_names_paths_and_lines_do_not_hide_a_match() {
    let query = MOVED.replace("config", "user_list").replace("shop/src/main.rs:4:20", "x/lib.rs:912:7");
    assert!(hits(&index(&[("moved", MOVED, "")]), &query)[0].score >= CONFIDENT);
}

#[test]
fn a_message_of_common_words_is_found() {
    let index = index(&[("call", "TypeError: cart.total is not a function", "")]);
    assert_eq!(ids(&index, "TypeError: user.save is not a function"), ["call"]);
}

#[test]
fn an_equal_name_ranks_higher() {
    let missing = |name| python(&format!("ModuleNotFoundError: No module named '{name}'"));
    let index = index(&[("a", &missing("numpy"), ""), ("b", &missing("yaml"), "")]);
    assert_eq!(ids(&index, &missing("yaml")), ["b", "a"]);
    assert_eq!(ids(&index, "yaml"), ["b"]);
}

#[test]
fn a_line_keywords_or_a_long_log_find_an_error() {
    let index = index(&[("moved", MOVED, "Clone it first."), ("reset", RESET, "")]);
    let log: String = ('a'..='z').map(|c| format!("step {c}{c}x of {c}{c}y is done\n")).collect();
    let log = log + MOVED;
    for query in ["error[E0382]: borrow of moved value: `x`", "borrow moved value", "clone E0382", &log] {
        assert_eq!(ids(&index, query), ["moved"], "{query}");
    }
    assert_eq!(ids(&index, "ECONNRESET"), ["reset"]);
    assert_eq!(ids(&index, "econnreset"), ["reset"]);
}

#[test]
fn a_task_finds_a_rule_but_not_confidently() {
    let index = index(&[("rule", "", RULE), ("moved", MOVED, "")]);
    let task = "Add a migration that splits the address column in the customers database";
    assert_eq!(ids(&index, task), ["rule"]);
    assert!(hits(&index, RULE)[0].score < CONFIDENT);
}

#[test]
fn what_is_related_does_not_depend_on_the_size_of_the_index() {
    let stored = python("TypeError: 'NoneType' object is not subscriptable");
    let mut scores = Vec::new();
    for size in [1, 5, 10_000] {
        let mut index = index(&[("first", &stored, "The build failed with token [REDACTED].")]);
        for n in 1..size {
            index.put(&n.to_string(), Document { error: "error: link failed", notes: "" }).unwrap();
        }
        for query in [
            "error failed",
            "Error: the build failed",
            "[REDACTED] /home/[USER]/",
            "how long should sourdough rise",
            &python("TypeError: 'int' object is not callable"),
            &python("ZeroDivisionError: division by zero"),
        ] {
            assert_eq!(hits(&index, query), [], "{query} among {size}");
        }
        scores.push(hits(&index, "TypeError: 'int' object is not subscriptable")[0].score);
    }
    assert_eq!(scores, [scores[0]; 3]);
}

#[test]
fn excluded_memories_do_not_crowd_out_an_admitted_one() {
    let mut index = index(&[("mine", "borrow of moved value", "")]);
    for n in 0..1000 {
        index.put(&n.to_string(), Document { error: MOVED, notes: "" }).unwrap();
    }
    assert!(!ids(&index, MOVED).contains(&"mine".to_owned()));
    assert_eq!(index.search(MOVED, 1, |id| id == "mine").unwrap()[0].id, "mine");
}

#[test]
fn put_replaces_and_remove_forgets() {
    let mut index = index(&[("a", MOVED, ""), ("a", RESET, "")]);
    assert_eq!(hits(&index, MOVED), []);
    assert_eq!(ids(&index, RESET), ["a"]);
    index.remove("a").unwrap();
    index.remove("a").unwrap();
    assert_eq!(hits(&index, RESET), []);
}

#[test]
fn any_text_is_a_safe_query_and_document() {
    let long: String = (0..2000).map(|n| format!("w{n}é ")).collect();
    for text in ["", "\"", "aa\" OR \"bb", "NEAR(x y) AND * ^ terms:", "aa\0bb", "__ İİ 🦀 \u{301}", &long]
    {
        let index = index(&[("reset", RESET, ""), ("odd", text, text)]);
        assert!(ids(&index, text).iter().all(|id| id == "odd"), "{text}");
        assert_eq!(ids(&index, &format!("{text}\n{RESET}")).iter().filter(|id| *id == "reset").count(), 1);
    }
}

#[test]
fn text_without_spaces_is_found_by_a_part() {
    let index = index(&[("zh", "错误：无法连接到数据库服务器", "")]);
    assert_eq!(ids(&index, "数据库"), ["zh"]);
    assert_eq!(hits(&index, "今天天气很好"), []);
}

#[test]
fn two_runs_of_a_failure_have_one_signature() {
    for (a, b) in [
        ("\x1b[1;31merror\x1b[0m: /home/[USER]/a/x.rs:9:1", "error: src/x.rs:120:14"),
        (r"C:\a\x.ts(1,2): error TS2322", r"D:\b\c\x.ts(30,4): error TS2322"),
        ("File \"/a/x.py\", line 3\n9 | x", "File \"/b/x.py\", line 41\n  100 | x"),
        ("at 0x7ffd1c2e in Foo@1b6d3586", "at 0x55aa00f3c210 in Foo@4554617c"),
        ("2026-01-02T03:04:05.678Z took 1.5s", "2027-11-12T13:14:15Z took 230 ms"),
        ("thread 'main' (123) panicked, pid=7", "thread 'main' (45678) panicked, pid=812"),
        ("no /tmp/tmpk3j_x9ab [Makefile:3: all]", "no /tmp/tmp0qwe81zz [Makefile:19: all]"),
        ("(node:123) commit 3fa9c1d", "(node:4567) commit 77be0a2"),
        (
            "123e4567-e89b-12d3-a456-426614174000 req_9aB3xY7q",
            "00000000-aaaa-bbbb-cccc-0123456789ab req_Zk81mmQ2",
        ),
        ("10.0.0.1:50123 /tmp/ccAb12Cd.o", "10.2.3.44:41999 /tmp/ccZZ9xyq.o"),
    ] {
        assert_eq!(signature(a), signature(b));
    }
}

#[test]
fn different_failures_have_different_signatures() {
    for (a, b) in [
        ("No module named 'numpy'", "No module named 'yaml'"),
        ("error[E0382]", "error[E0499]"),
        ("no column address1", "no column address2"),
        ("`tmp_value` is unset", "`tmp_count` is unset"),
        ("HTTP 404", "HTTP 500"),
        ("process exited with code 1", "process exited with code 137"),
        ("exit 0xC0000005", "exit 0xC0000135"),
        ("/a/x.rs:1: bad", "/a/y.rs:1: bad"),
        ("Cannot find '@angular/core'", "Cannot find '@babel/core'"),
        ("ECONNREFUSED 127.0.0.1:5432", "ECONNREFUSED 127.0.0.1:6379"),
        ("left: 3, right: 4", "left: 3, right: 5"),
    ] {
        assert_ne!(signature(a), signature(b));
    }
}

#[test]
fn nine_in_ten_real_errors_find_their_memory_first() {
    let fixture: serde_json::Value =
        serde_json::from_str(include_str!("../../benches/fixture/errors.json")).unwrap();
    let field = |case: &serde_json::Value, name: &str| case[name].as_str().unwrap().to_owned();
    let cases = fixture["cases"].as_array().unwrap();
    let mut index = Index::new().unwrap();
    for case in cases {
        index.put(&field(case, "id"), Document { error: &field(case, "stored"), notes: "" }).unwrap();
    }
    let first =
        cases.iter().filter(|case| ids(&index, &field(case, "query")).first() == Some(&field(case, "id")));
    let first = first.count();
    assert!(cases.len() >= 100 && first * 10 >= cases.len() * 9, "{first} of {}", cases.len());
}
