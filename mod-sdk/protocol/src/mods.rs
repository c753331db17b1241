//! One mod's call to a tool of another, on the wire.

use serde::{Deserialize, Serialize};

use crate::{Caller, CallerKind, RawJson, services::ServiceError, text::excerpt};

pub const CALL: &str = "mods.call";
/// How many mods one call may pass through.
pub const MAX_DEPTH: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub struct ModCall {
    #[serde(rename = "mod")]
    pub callee: String,
    pub tool: String,
    /// Absent for none.
    pub arguments: Option<RawJson>,
}

/// The caller of what the mod `id` asks for, while it serves a call of `parent` or by itself.
pub fn caller_through(id: &str, parent: Option<&Caller>) -> Caller {
    let Some(parent) = parent else { return Caller::new(CallerKind::Mod).with_id(id) };
    let mut caller = parent.clone();
    caller.via.push(id.into());
    caller
}

impl ModCall {
    /// Refuses a call that is not permitted, or that could wait for itself.
    pub fn check(&self, caller: &Caller, permitted: &[String]) -> Result<(), ServiceError> {
        let callee = &self.callee;
        if !permitted.contains(callee) {
            let why = format!(
                "this mod may not call `{0}`; add \"{0}\" to `permissions.mods` in the manifest, or with `modhost policy set`",
                excerpt(callee)
            );
            return Err(ServiceError::new("permission_denied", why));
        }
        let first = caller.id.iter().filter(|_| caller.kind == CallerKind::Mod);
        let path: Vec<_> = first.chain(&caller.via).map(String::as_str).collect();
        let shown = || format!("{} -> {callee}", path.join(" -> "));
        if path.contains(&callee.as_str()) {
            let why =
                format!("mods call each other in a circle: {}; let one of them answer by itself", shown());
            return Err(ServiceError::new("call_circle", why));
        }
        if path.len() >= MAX_DEPTH {
            let why =
                format!("a call passes through at most {MAX_DEPTH} mods, and this one goes {}", shown());
            return Err(ServiceError::new("call_too_deep", why));
        }
        Ok(())
    }
}

/// For a write that a transactional call would cause in another mod.
pub fn write_in_transaction(what: &str) -> ServiceError {
    let why = format!(
        "{what} may write, and this is part of a transactional call, which may run again; \
         call only read-only tools, or set a job that does it"
    );
    ServiceError::new("in_transaction", why)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(path: &[&str], callee: &str) -> Option<String> {
        let caller = path.iter().fold(None, |parent, id| Some(caller_through(id, parent.as_ref())));
        let call = ModCall { callee: callee.into(), tool: "t".into(), arguments: None };
        call.check(&caller.unwrap(), &["a".into(), "z".into()]).err().map(|error| error.code)
    }

    #[test]
    fn a_call_needs_permission_and_a_short_path_with_no_circle() {
        assert_eq!(refusal(&["b", "c"], "a"), None);
        assert_eq!(refusal(&["a"], "b").unwrap(), "permission_denied");
        for path in [&["a"][..], &["a", "b"], &["c", "a", "b"]] {
            assert_eq!(refusal(path, "a").unwrap(), "call_circle");
        }
        let long = ["b", "c", "d", "e", "f", "g", "h", "i"];
        assert_eq!(refusal(&long[1..], "z"), None);
        assert_eq!(refusal(&long, "z").unwrap(), "call_too_deep");
    }
}
