//! Finds the program that a command line runs, behind a launcher such as `npx`, `uvx` or `docker run`.

use std::path::Path;

use crate::destination::unpinned;

/// Programs whose arguments name the package, image or script that they run.
const LAUNCHERS: [&str; 16] = [
    "bun", "bunx", "deno", "dnx", "docker", "go", "node", "npm", "npx", "pipx", "pnpm", "podman", "python",
    "uv", "uvx", "yarn",
];
pub(super) const SUBCOMMANDS: [&str; 5] = ["dlx", "exec", "run", "tool", "x"];
/// A launcher's flags whose value is a package, a version or a port.
pub(super) const PACKAGE_FLAGS: [&str; 5] = ["-p", "--from", "--package", "--python", "--with"];
const OTHER_LAUNCHER_FLAGS: [&str; 17] = [
    "-e",
    "-u",
    "-v",
    "-w",
    "--default-index",
    "--directory",
    "--env",
    "--env-file",
    "--extra-index-url",
    "--index",
    "--index-url",
    "--mount",
    "--name",
    "--network",
    "--project",
    "--registry",
    "--volume",
];
const SCRIPT_EXTENSIONS: [&str; 10] = ["cjs", "jar", "js", "mjs", "mts", "php", "py", "rb", "sh", "ts"];
/// Their arguments are a command line of any form.
const SHELLS: [&str; 5] = ["bash", "dash", "env", "sh", "zsh"];
/// A launcher's flags that say where it finds the program.
const SOURCE_FLAGS: [&str; 4] = ["--directory", "--from", "--package", "--project"];

/// The words that name the program, without its version and its own arguments.
pub fn program_in(words: &[String]) -> Vec<&str> {
    let Some(first) = words.first() else { return Vec::new() };
    if SHELLS.iter().any(|shell| Path::new(first).ends_with(shell)) {
        return words.iter().map(String::as_str).collect();
    }
    let launched = launched_at(words);
    if launched == 0 {
        let script = words[1..].iter().find(|word| is_script(Path::new(word)));
        return [first].into_iter().chain(script).map(String::as_str).collect();
    }
    let sources = words[..=launched].windows(2).filter_map(|pair| {
        let (flag, value) = pair[0].split_once('=').unwrap_or((&pair[0], &pair[1]));
        SOURCE_FLAGS.contains(&flag).then_some(value)
    });
    sources.chain([words[launched].as_str()]).map(unpinned).collect()
}

/// The index of the package, image or script, or 0 if the first word is the program itself.
pub(super) fn launched_at(words: &[String]) -> usize {
    let program = words.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
    if !LAUNCHERS.contains(&program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')) {
        return 0;
    }
    let is_value = |index: usize| {
        PACKAGE_FLAGS.iter().chain(&OTHER_LAUNCHER_FLAGS).any(|flag| words[index - 1] == *flag)
    };
    let is_launched = |index: &usize| {
        !words[*index].starts_with('-') && !SUBCOMMANDS.contains(&&*words[*index]) && !is_value(*index)
    };
    (1..words.len()).find(is_launched).unwrap_or(0)
}

pub fn is_script(path: &Path) -> bool {
    SCRIPT_EXTENSIONS.iter().any(|extension| path.extension() == Some(extension.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_named_without_its_launcher_version_and_arguments() {
        for (line, program) in [
            ("npx -y @a/files@1.2.0 /home/notes", "@a/files"),
            ("/usr/bin/python3.12 -m server --port 1", "server"),
            ("uvx --from=tools==2.0 serve --db a", "tools serve"),
            ("uv --directory /a run server.py x", "/a server.py"),
            ("docker run -i -e KEY -v /a:/b org/image:v1 x", "org/image"),
            ("java -jar /a/server.jar --db b", "java /a/server.jar"),
            ("/opt/server --db a", "/opt/server"),
            ("/bin/sh -c anything", "/bin/sh -c anything"),
        ] {
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            assert_eq!(program_in(&words).join(" "), program);
        }
    }
}
