//! Finds the program that a command line runs, behind a launcher such as `npx`, `uvx` or `docker run`.

use std::path::Path;

use modhost_protocol::manifest::NetworkRule;

/// Programs whose arguments name the package, image or script that they run.
const LAUNCHERS: [&str; 16] = [
    "bun", "bunx", "deno", "dnx", "docker", "go", "node", "npm", "npx", "pipx", "pnpm", "podman", "python",
    "uv", "uvx", "yarn",
];
pub(super) const SUBCOMMANDS: [&str; 5] = ["dlx", "exec", "run", "tool", "x"];
/// A launcher's flags whose value is a package, a version or a port.
pub(super) const PACKAGE_FLAGS: [&str; 5] = ["-p", "--from", "--package", "--python", "--with"];
const OTHER_LAUNCHER_FLAGS: [&str; 20] = [
    "--config",
    "--import",
    "--require",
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
const SCRIPT_EXTENSIONS: [&str; 11] =
    ["cjs", "dll", "jar", "js", "mjs", "mts", "php", "py", "rb", "sh", "ts"];
/// Shells, whose arguments can be any command line.
const SHELLS: [&str; 4] = ["bash", "dash", "sh", "zsh"];
/// Any other flag of `docker run` takes a value.
const CONTAINER_SWITCHES: [&str; 10] =
    ["-d", "-i", "-it", "-t", "--init", "--interactive", "--privileged", "--read-only", "--rm", "--tty"];
/// These run what is in the working folder, unless they are told to fetch a package.
const PROJECT_RUNNERS: [&str; 9] = ["bun", "deno", "go", "node", "npm", "pnpm", "python", "uv", "yarn"];

/// The words that identify the program, without its version and its own arguments.
pub fn program_in(words: &[String], working_folder: Option<&Path>) -> Vec<String> {
    let is_prefix = |word: &&String| Path::new(word).ends_with("env") || word.contains('=');
    let words = &words[words.iter().take_while(is_prefix).count()..];
    let launcher = launcher_in(words);
    if SHELLS.contains(&launcher) {
        return words.to_vec();
    }
    if ["docker", "podman"].contains(&launcher) {
        return Vec::from_iter(image_in(words).map(Into::into));
    }
    let launched = launched_at(words);
    let (own_words, arguments) = words.split_at((launched + 1).min(words.len()));
    let packages = Vec::from_iter(values_of(&["-p", "--from", "--package"], own_words));
    let is_uv = launcher.starts_with("uv");
    // To uv, `-p` names a version of Python.
    let packages = if is_uv { Vec::from_iter(values_of(&["--from"], own_words)) } else { packages };
    let mut program = Vec::from_iter(values_of(&["--directory", "--project"], own_words));
    program.extend(if packages.is_empty() {
        Vec::from_iter(own_words.last().map(String::as_str))
    } else {
        packages
    });
    // What was found may itself be a runner, such as `tsx`, `java` or `python`.
    if !program.iter().any(|word| is_script(Path::new(word))) {
        let script = arguments.iter().find(|word| is_script(Path::new(word))).map(String::as_str);
        program.extend(script.or(values_of(&["-m"], arguments).next()));
    }
    let is_fetched =
        own_words.iter().any(|word| ["dlx", "tool", "x"].contains(&&**word) || word.contains(':'));
    let is_local = |word: &&str| word.starts_with('.') || is_script(Path::new(word));
    let is_in_folder = (PROJECT_RUNNERS.contains(&launcher) && !is_fetched) || program.iter().any(is_local);
    let is_absolute = program.iter().any(|word| word.starts_with('/'));
    let folder = working_folder.filter(|_| is_in_folder && !is_absolute).map(Path::to_string_lossy);
    program.into_iter().map(without_version).chain(folder.map(Into::into)).collect()
}

/// The public registries from which a command's launcher downloads it.
pub(super) fn registries_of(words: &[String]) -> impl Iterator<Item = NetworkRule> {
    let hosts: &[&str] = match launcher_in(words) {
        "bunx" | "npx" | "pnpx" => &["registry.npmjs.org"],
        "pipx" | "uvx" => &["pypi.org", "files.pythonhosted.org"],
        _ => &[],
    };
    hosts.iter().filter_map(|host| NetworkRule::to(host, 443))
}

/// The first word, without its folder and a version as in `python3.12`.
fn launcher_in(words: &[String]) -> &str {
    let program = words.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
    program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

fn values_of<'a>(flags: &[&str], words: &'a [String]) -> impl Iterator<Item = &'a str> {
    words.windows(2).filter_map(|pair| {
        let (flag, value) = pair[0].split_once('=').unwrap_or((&pair[0], &pair[1]));
        flags.contains(&flag).then_some(value)
    })
}

/// The image's name without its tag or digest. For `docker exec`, it is the container's name.
fn image_in(words: &[String]) -> Option<&str> {
    let takes_value =
        |word: &str| word.starts_with('-') && !word.contains('=') && !CONTAINER_SWITCHES.contains(&word);
    let mut pairs = words.get(1..)?.windows(2);
    let image = &pairs.find(|pair| !pair[1].starts_with('-') && !takes_value(&pair[0]))?[1];
    let name_start = image.rfind('/').unwrap_or(0);
    Some(image[name_start..].find([':', '@']).map_or(image, |end| &image[..name_start + end]))
}

/// Drops a package's version, range, tag or git revision, and the version in a file's name.
fn without_version(word: &str) -> String {
    if let Some((stem, extension)) = word.rsplit_once('.').filter(|_| is_script(Path::new(word))) {
        let is_version = |text: &str| text.contains('.') && text.split('.').all(|n| n.parse::<u32>().is_ok());
        let name = stem.rsplit_once('-').filter(|(_, version)| is_version(version.trim_start_matches('v')));
        return format!("{}.{extension}", name.map_or(stem, |(name, _)| name));
    }
    let name_start = word.rfind('/').map_or(0, |slash| slash + 1);
    let end = word[name_start..].find(['@', '=', '<', '>', '~', '!', '[', '#']).filter(|end| *end > 0);
    end.map_or(word, |end| &word[..name_start + end]).into()
}

/// The index of the package, image or script, or 0 if the first word is the program itself.
pub(super) fn launched_at(words: &[String]) -> usize {
    if !LAUNCHERS.contains(&launcher_in(words)) {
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

pub(super) fn is_script(path: &Path) -> bool {
    SCRIPT_EXTENSIONS.iter().any(|extension| path.extension() == Some(extension.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_named_without_its_launcher_version_and_arguments() {
        for (line, program) in [
            ("npx -y @a/files@next /home/notes", "@a/files"),
            ("env LOG=info npx -y -p one mcp", "one"),
            ("npx -y tsx a.ts", "tsx a.ts /cwd"),
            ("node --import tsx /a.ts", "/a.ts"),
            ("npm start", "start /cwd"),
            ("deno run -A --config deno.json jsr:@a/one@1", "jsr:@a/one"),
            ("/usr/bin/python3.12 -m server --port 1", "server /cwd"),
            ("uvx -p 3.12 --from=tools[all]>=2.0rc1 serve --db a", "tools"),
            ("uvx --from git+ssh://git@host/a@main serve", "git+ssh://git@host/a"),
            ("uv --directory /a run python -m server x", "/a python server"),
            ("docker run -i --memory 1g -e KEY -v /a:/b host:5000/image:v1 x", "host:5000/image"),
            ("java -jar /a/server-1.0.0.jar --db b", "java /a/server.jar"),
            ("/opt/server --db a", "/opt/server"),
            ("/bin/sh -c anything", "/bin/sh -c anything"),
        ] {
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            assert_eq!(program_in(&words, Some(Path::new("/cwd"))).join(" "), program);
        }
    }
}
