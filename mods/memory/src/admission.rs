//! What is worth keeping, and what counts as proof that a fix works.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::text::pattern;

/// What was run to see that the fix works, and what came of it.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Verification {
    /// Such as "cargo test: 14 passed".
    Told(String),
    #[serde(rename_all = "camelCase")]
    Run {
        command: Option<String>,
        #[serde(alias = "result")]
        output: Option<String>,
        #[serde(alias = "exit_code")]
        exit_code: Option<i64>,
        /// False is believed. True is not evidence by itself.
        passed: Option<bool>,
    },
}

impl Verification {
    /// As it is stored, or else why it is no evidence.
    pub fn evidence(&self) -> Result<String, &'static str> {
        match self {
            Self::Told(text) => judge(text).map(|()| text.clone()),
            Self::Run { passed: Some(false), .. } | Self::Run { exit_code: Some(..=-1 | 1..), .. } => {
                Err(FAILS)
            }
            Self::Run { command, output, exit_code, passed } => {
                let ending = exit_code.map(|_| "exit code 0".to_owned()).or(passed.map(|_| "passed".into()));
                let text = [command, output, &ending]
                    .into_iter()
                    .flatten()
                    .map(|part| part.trim())
                    .collect::<Vec<_>>()
                    .join("\n");
                let is_proven = self.command().is_some()
                    && ending.is_some()
                    && !output.as_deref().is_some_and(shows_failure);
                if is_proven { Ok(text) } else { judge(&text).map(|()| text) }
            }
        }
    }

    pub fn command(&self) -> Option<&str> {
        match self {
            Self::Run { command, .. } => {
                command.as_deref().map(str::trim).filter(|command| !command.is_empty())
            }
            Self::Told(_) => None,
        }
    }
}

const FAILS: &str = "it reports a failure";

fn judge(text: &str) -> Result<(), &'static str> {
    // "It failed before, and now passes" is judged by what is so now.
    let present =
        pattern!(r"(?is)^.*?\b(?:before|previously|was|used to)\b.*?(?:\b(?:now|after(?:wards)?)\b|->|→)")
            .replace(text, "");
    let hedge = pattern!(concat!(
        r"(?i)\b(?:(?:should|might|will|would|may) (?:now )?(?:work|pass|fix|succeed|be fi)|probably|hopefully|todo|make sure|(?:looks|seems) |i (?:think|believe|assume)|",
        r"un(?:tested|verified)|(?:not|never|\w+n'?t) (?:yet |been |be )*(?:run|ran|test|verif|check|tri|try))",
    ));
    let failure = pattern!(concat!(
        r"(?i)\bstill (?:fail|broken|crash|error|throw|red)|(?:\bnot|n't|\bnever|\bno longer) (?:pass|work|succe|compil|build|ok\b)|",
        r"\b(?:none of|could(?: not|n't)|can(?:not|'t)|unable to)\b[^.;\n]*\bpass|\b(?:exit(?:ed)?(?: with)?(?: code| status)?|status)[ :=]*(?:[1-9][0-9]?|1[0-9]{2}|[45][0-9]{2})\b|",
        r"(?:^|[a-z]{4,}:? )(?:failed|fails|failing)\s*(?:$|[.,;!\n]|with|again)",
    ));
    let success = pattern!(concat!(
        r"(?i)\b(?:pass(?:ed|es|ing)?|succe(?:ed|ss)\w*|green|compile[sd]|builds|built in|cleanly|exit(?:ed|s)?(?: with)?(?: code| status)?[ :=]*0|",
        r"(?:0|no|zero|without) (?:\w+ )?(?:fail|error)\w*|failures[:=] ?0|no longer|is gone|(?:HTTP|returns|returned|status) 20[0-9]|ok)\b",
    ));
    let present = pattern!(r"(?i)no longer (?:fails|failing)").replace_all(&present, "no longer does");
    let present = pattern!(r"(?i)\d+ (?:previously )?fail(?:ing|ed) (tests? (?:now|all) pass)")
        .replace_all(&present, "$1");
    // Cargo also reports the targets that have no tests.
    let ran_nothing = pattern!(r"(?i)\b(?:0|no) (?:tests? )?(?:passed|passing|ran)\b").is_match(&present)
        && !pattern!(r"(?i)\b[1-9][0-9]* (?:tests? )?pass").is_match(&present);
    if ran_nothing || shows_failure(&present) || failure.is_match(&present) {
        return Err(FAILS);
    }
    if hedge.is_match(&present) {
        return Err("it says what is expected, and not what was seen");
    }
    let names_a_check = text.split_whitespace().count() >= 2;
    (success.is_match(&present) && names_a_check).then_some(()).ok_or("it names no check that has succeeded")
}

fn shows_failure(text: &str) -> bool {
    let counted = pattern!(concat!(
        r"(?i)(?:^|[^\w:=-])[1-9][0-9]* (?:tests? )?(?:failed|failing|failures?|errors?)\b(?:$|[^:=])|",
        r"(?:\b(?:fail(?:ed|ures)|errors)[:=] ?|[#ℹ] fail )[1-9]|(?-i:\bFAIL(?:ED|URE)?\b)",
    ));
    let is_partial = pattern!(r"(?i)(\d+)(?:/| of )(\d+) (?:tests? )?pass")
        .captures_iter(text)
        .any(|share| share[1] != share[2]);
    is_partial || counted.is_match(text)
}

/// Why an error says something of this machine at this moment, and nothing that another run could use.
pub fn noise(error: &str) -> Option<&'static str> {
    let kinds = [
        (
            pattern!(
                r"(?i)EADDRINUSE|address (?:is )?already in use|port\b.{0,20}(?:in use|already allocated|is busy)"
            ),
            "a port is busy",
        ),
        (
            pattern!(
                r"(?i)(?:ECONNREFUSED|refused|failed to connect).{0,60}(?:localhost|127\.0\.0\.1|::1)|(?:localhost|127\.0\.0\.1).{0,120}refused"
            ),
            "a local server is not running",
        ),
        (
            pattern!(r"(?i)ENOSPC.{0,3}no space|no space left on device|disk quota exceeded"),
            "the disk is full",
        ),
        (
            pattern!(
                r"(?i)ENETUNREACH|EAI_AGAIN|network is unreachable|temporary failure in name resolution"
            ),
            "the network is away",
        ),
        (
            pattern!(
                r"(?im)^KeyboardInterrupt$|(?:interrupted|cancell?ed|aborted|rejected) by (?:the )?user"
            ),
            "somebody stopped it",
        ),
        (
            pattern!(r"(?i)^\W*(?:(?:error|command|failed|with|exit|exited|code|status|\d+)\W*)*$"),
            "it says nothing of the cause",
        ),
    ];
    kinds.into_iter().find(|(kind, _)| kind.is_match(error)).map(|(_, why)| why)
}

/// Whether waiting may mend it, so that trying again is sensible.
pub fn is_passing(error: &str) -> bool {
    pattern!(concat!(
        r"(?i)ECONNRE(?:FUSED|SET)|ETIMEDOUT|EAI_AGAIN|connection (?:refused|reset)|(?:failed to|couldn't|could not) connect|rate.?limit|",
        r"too many requests|service unavailable|bad gateway|(?:HTTP|status|error|code)\W{0,3}(?:429|50[234])\b|temporary failure|temporarily|try again (?:later|in|shortly)|waiting to start|",
        r"not (?:yet )?ready|not (?:finished|done|complete) yet|still (?:running|starting|waiting)|in.progress|(?:is|are|status\W{0,3}|state\W{0,3}) ?(?:pending|queued|starting)",
    ))
    .is_match(error)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_evidence(verification: &Value) -> bool {
        Verification::deserialize(verification).unwrap().evidence().is_ok()
    }

    #[test]
    fn a_check_that_succeeded_is_evidence() {
        for verification in [
            json!("cargo test: 14 passed; 0 failed; 0 ignored"),
            json!("npm test passes"),
            json!("Tests run: 5, Failures: 0, Errors: 0"),
            json!("make exited with code 0"),
            json!("Before: 3 failed. After the fix all 12 tests pass."),
            json!("reran the import, and it no longer fails"),
            json!("tsc reports no errors"),
            json!("test result: ok. 14 passed; 0 failed\ntest result: ok. 0 passed; 0 failed"),
            json!("pytest: the 3 failing tests now pass"),
            json!("vite build: ✓ built in 1.2s"),
            json!("curl /health returns 200"),
            json!({"command": "make", "exitCode": 0}),
            json!({"command": "pytest", "result": "8 passed"}),
        ] {
            assert!(is_evidence(&verification), "{verification}");
        }
    }

    #[test]
    fn a_hope_a_bare_word_or_a_failure_is_not() {
        for verification in [
            json!(""),
            json!("ok"),
            json!("fixed it"),
            json!("works now"),
            json!("npm test"),
            json!("the tests should pass now"),
            json!("I haven't run the tests, but it compiles in my head"),
            json!("pytest: 12 passed, 2 failed"),
            json!("npm test failed"),
            json!("the tests do not pass"),
            json!("cargo test: ok. 0 passed"),
            json!("lint passed; the build exited with code 2"),
            json!("None of the tests passed"),
            json!("could not get the tests to pass"),
            json!("TODO: make sure tests pass"),
            json!("looks ok"),
            json!("Tests: 3/12 passed"),
            json!("node --test: # pass 3 # fail 2"),
            json!({"command": "go test | tail", "exitCode": 0, "output": "--- FAIL: TestX"}),
            json!({"command": "pytest", "exit_code": 1, "output": "5 passed"}),
            json!({}),
            json!({"passed": true}),
            json!({"command": "make", "exitCode": 2, "output": "9 passed"}),
            json!({"command": "pytest | tail", "exitCode": 0, "output": "1 failed"}),
        ] {
            assert!(!is_evidence(&verification), "{verification}");
        }
    }

    #[test]
    fn local_trouble_is_noise_and_a_programs_fault_is_not() {
        for error in [
            "Error: listen EADDRINUSE :::3000",
            "Port 5173 is already in use",
            "connect ECONNREFUSED 127.0.0.1:5432",
            "Exit code 1",
            " ",
        ] {
            assert!(noise(error).is_some(), "{error}");
        }
        for error in [
            "TypeError: port is not a function",
            "ENOSPC: System limit for number of file watchers reached",
            "error[E0382]",
        ] {
            assert_eq!(noise(error), None, "{error}");
        }
    }
}
