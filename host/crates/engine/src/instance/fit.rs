//! Compares what a mod expects of a point with what the application has declared.

use modhost_common::json::fit::{Side, differences};
use modhost_protocol::points::{Declaration, Extension, Mode};

/// Each difference, with the point's name.
pub fn misfits(extension: &Extension, declared: &Declaration) -> Vec<String> {
    let application = |schema| Side { name: "the application", schema };
    let of_mod = |schema| Side { name: "the mod", schema };
    let mut found = Vec::new();
    if let Some(mode) = extension.mode.filter(|mode| *mode != declared.mode) {
        found.push(format!("its mode is `{}`, and the mod expects `{}`", declared.mode.name(), mode.name()));
    }
    if let Some((given, taken)) = declared.input_schema.as_ref().zip(extension.input_schema.as_ref()) {
        found.extend(differences("input", application(given), of_mod(taken), false));
    }
    let is_chain = declared.mode == Mode::Chain;
    let taken = declared.output_schema.as_ref().or(declared.input_schema.as_ref().filter(|_| is_chain));
    if let Some((given, taken)) = extension.output_schema.as_ref().zip(taken) {
        found.extend(differences("output", of_mod(given), application(taken), is_chain));
    }
    found.into_iter().map(|why| format!("points ({}): {why}", extension.name)).collect()
}
