//! Reads the lists of MCP servers that Claude Desktop, Claude Code and its plugins, Codex, Cursor and VS Code keep.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::{Path, PathBuf},
};

use modhost_common::error::{Code, Result};
use modhost_protocol::{ModId, manifest::check_variable_name, text};
use serde_json::Value;

use super::{
    ServerSpec, doubt, env_file,
    needs::anchored,
    restrictions::{Settings, parse},
    scalar,
    secrecy::{Vault, looks_secret},
};

const LISTS: [&str; 5] = ["/mcpServers", "/servers", "/mcp/servers", "/mcp.servers", "/mcp_servers"];

/// Fields that are not read, and what takes their place.
const UNREAD: [(&str, &str); 7] = [
    ("auth", "sign in with `modhost login`"),
    ("oauth", "give its client to `modhost login`"),
    ("headersHelper", "set the secret `token`"),
    ("timeout", "run `modhost policy set ID timeouts.callMs MILLISECONDS`"),
    ("tool_timeout_sec", "run `modhost policy set ID timeouts.callMs MILLISECONDS`"),
    ("startup_timeout_sec", "run `modhost policy set ID timeouts.activateMs MILLISECONDS`"),
    ("scopes", "give them to `modhost login`"),
];

pub struct Entry {
    /// The server's name as the file spells it.
    pub name: String,
    pub id: String,
    /// The server, or why it cannot be imported.
    pub spec: Result<ServerSpec, String>,
    /// Notes on the parts of the entry that are not imported.
    pub notes: Vec<String>,
    /// Why a grant of the whole mod would give an agent more than its client did.
    pub restrictions: BTreeSet<String>,
}

/// Reads one entry. Its variables come from this process's environment.
struct Reader<'a> {
    project: &'a Path,
    /// Codex takes `${…}` as it is written, and names variables in fields of their own.
    is_codexs: bool,
    vault: Vault,
    notes: Vec<String>,
}

/// An entry that several projects share is returned once. Entries that share only a name get distinct ids.
pub fn read(file: &Path) -> Result<Vec<Entry>> {
    let refuse = |why: String, fix: &str| {
        Code::InvalidArguments.because(format!("{}: {why}", file.display())).fix(fix)
    };
    let bytes = fs::read(file).map_err(|why| {
        refuse(why.to_string(), "name a client's file, such as ~/.claude.json or .vscode/mcp.json")
    })?;
    let is_codexs = file.extension().is_some_and(|extension| extension == "toml");
    let top =
        if is_codexs { parse_toml(&bytes) } else { parse(&bytes) }.map_err(|(why, fix)| refuse(why, fix))?;

    let folder = std::path::absolute(file)
        .ok()
        .and_then(|file| Some(file.parent()?.to_path_buf()))
        .unwrap_or_default();
    let project = folder
        .parent()
        .filter(|_| {
            [".vscode", ".cursor", ".codex", ".claude-plugin"].iter().any(|name| folder.ends_with(name))
        })
        .unwrap_or(&folder);
    let projects =
        top["projects"].as_object().into_iter().flatten().map(|(path, entry)| (Path::new(path), entry));
    // A server at the top of the file is used in every project, and each may switch it off.
    let everywhere: Vec<_> = [project].into_iter().chain(projects.clone().map(|(path, _)| path)).collect();
    // A plugin's .mcp.json often has its servers at the top.
    let is_server = |entry: &Value| entry["command"].is_string() || entry["url"].is_string();
    let is_flat = LISTS.iter().all(|pointer| top.pointer(pointer).is_none())
        && top.as_object().is_some_and(|entries| entries.values().any(is_server));
    let pointers = LISTS.into_iter().chain(is_flat.then_some(""));
    let own = pointers.filter_map(|pointer| Some((project, everywhere.clone(), top.pointer(pointer)?)));
    let of_projects = projects.filter_map(|(path, entry)| Some((path, vec![path], entry.get("mcpServers")?)));
    let mut entries: Vec<Entry> = Vec::new();
    for (project, used_in, list) in own.chain(of_projects) {
        let settings = Settings::around(file, &top, &used_in);
        let not_a_list = || {
            refuse(
                "its servers are not an object".into(),
                if list.is_string() {
                    "import the file that it names"
                } else {
                    r#"write them as {"mcpServers": {"NAME": {"command": …}}}"#
                },
            )
        };
        for (name, written) in list
            .as_object()
            .ok_or_else(not_a_list)?
            .iter()
            .filter(|(name, _)| !name.starts_with("//") && *name != "$schema")
        {
            let mut reader =
                Reader { project, is_codexs, vault: Vault(BTreeMap::new()), notes: notes_on(written) };
            let spec = reader.read(written);
            let restrictions = settings.on(name, written).into_iter();
            match entries.iter_mut().find(|earlier| earlier.name == *name && earlier.spec == spec) {
                Some(earlier) => earlier.restrictions.extend(restrictions),
                None => {
                    let id = free_id(name, project, &entries);
                    let restrictions = restrictions.collect();
                    entries.push(Entry { name: name.clone(), id, spec, notes: reader.notes, restrictions });
                }
            }
        }
    }
    if entries.is_empty() {
        Err(refuse("it lists no MCP server".into(), "name a file that has `mcpServers` or `servers`"))
    } else {
        Ok(entries)
    }
}

fn parse_toml(bytes: &[u8]) -> Result<Value, (String, &'static str)> {
    let text = text::decode(bytes).map_err(|why| (why.to_string(), "save the file as UTF-8"))?;
    // The parser's own text quotes the line, which may hold a secret.
    toml::from_str(&text).map_err(|why: toml::de::Error| {
        let line =
            why.span().and_then(|span| text.get(..span.start)).map_or(1, |before| before.split('\n').count());
        (format!("line {line}: {}", why.message().replace('\n', "; ")), "correct the TOML there")
    })
}

fn notes_on(entry: &Value) -> Vec<String> {
    let unread = UNREAD.into_iter().filter(|(field, _)| !entry[field].is_null());
    unread.map(|(field, instead)| format!("its `{field}` is not carried over; {instead}")).collect()
}

fn free_id(name: &str, project: &Path, earlier: &[Entry]) -> String {
    let short = |text: &str, length: usize| text.chars().take(length).collect::<String>();
    let stem = ModId::from_name(&short(name, 48)).map_or("server".into(), String::from);
    let with_project = ModId::from_name(&format!(
        "{stem} {}",
        short(&project.file_name().unwrap_or_default().to_string_lossy(), 15)
    ))
    .map(String::from);
    let is_same_name = earlier.iter().any(|entry| entry.name == name);
    let mut ids = [stem.clone()]
        .into_iter()
        .chain(with_project.filter(|_| is_same_name))
        .chain((2..).map(|n| format!("{stem}-{n}")));
    ids.find(|id| earlier.iter().all(|entry| entry.id != *id)).unwrap_or_default()
}

impl Reader<'_> {
    fn read(&mut self, entry: &Value) -> Result<ServerSpec, String> {
        let url = ["url", "serverUrl", "httpUrl"].iter().find_map(|field| entry[field].as_str());
        let mut spec = match (entry.get("command").filter(|command| !command.is_null()), url) {
            (Some(command), _) => self.read_command(command, entry)?,
            (None, Some(url)) => ServerSpec {
                url: Some(self.expand(url.trim())),
                headers: self.headers(entry)?,
                ..ServerSpec::default()
            },
            (None, None) => return Err("it has neither `command` nor `url`".into()),
        };
        spec.secrets = std::mem::take(&mut self.vault.0);
        let is_this_host =
            spec.command.first().is_some_and(|program| Path::new(program).ends_with("modhost"))
                || spec.headers.values().chain(spec.secrets.values()).any(|value| value.contains("mha_"));
        if is_this_host { Err("it is modhost itself".into()) } else { Ok(spec) }
    }

    fn read_command(&mut self, command: &Value, entry: &Value) -> Result<ServerSpec, String> {
        let mut words = match command {
            // Cursor takes the whole line here.
            Value::String(line)
                if line.contains(' ')
                    && !Path::new(line).exists()
                    && entry["args"].as_array().is_none_or(Vec::is_empty) =>
            {
                shlex::split(line).ok_or("its `command` has a quote that does not end")?
            }
            Value::Array(_) => list(command, "command")?,
            _ => vec![command.as_str().ok_or("its `command` is not text")?.into()],
        };
        words.extend(list(&entry["args"], "args")?);
        // Entries written for Windows run `npx` through `cmd /c`.
        if words.len() > 2 && words[0].eq_ignore_ascii_case("cmd") && words[1].eq_ignore_ascii_case("/c") {
            words.drain(..2);
        }
        if words.first().is_none_or(|program| program.trim().is_empty()) {
            return Err("its `command` is empty".into());
        }
        let cwd = entry["cwd"].as_str().map(|cwd| self.path(cwd));
        let mut env = BTreeMap::new();
        if let Some(file) = entry["envFile"].as_str().map(|file| self.path(file)) {
            let unreadable = |why: String| format!("its envFile {} cannot be read: {why}", file.display());
            let text = fs::read(&file)
                .map_err(|why| why.to_string())
                .and_then(|bytes| text::decode(&bytes).map_err(|why| why.to_string()))
                .map_err(unreadable)?;
            env = env_file::parse(&text)
                .map_err(|line| unreadable(format!("line {line} is not NAME=VALUE")))?;
        }
        let base = cwd.is_none().then_some(self.project);
        let in_variable = |value: &str| anchored(value, base.filter(|_| value.starts_with('.')));
        env.extend(self.texts(entry, "env")?.into_iter().map(|(name, value)| (name, in_variable(&value))));
        let passed_on = entry["env_vars"].as_array().into_iter().flatten();
        for name in passed_on.filter_map(|variable| variable.as_str().or(variable["name"].as_str())) {
            env.extend(env::var_os(name).and_then(|_| self.value_of(name)).map(|value| (name.into(), value)));
        }
        let command: Vec<_> = words.iter().map(|word| anchored(&self.expand(word), base)).collect();
        // A bare word may as well be a subcommand.
        let is_in_project = |word: &&String| {
            let exists = |name: &str| base.is_some_and(|base| base.join(name).exists());
            word.starts_with(char::is_alphanumeric) && (exists(word) || exists(&format!("{word}.py")))
        };
        self.notes.extend(command.iter().skip(1).find(is_in_project).map(|word| {
            format!("it does not run in its project; if `{word}` means the one there, give the entry a `cwd`")
        }));
        Ok(ServerSpec { command, env, cwd, ..ServerSpec::default() })
    }

    fn headers(&mut self, entry: &Value) -> Result<BTreeMap<String, String>, String> {
        let mut headers = self.texts(entry, if self.is_codexs { "http_headers" } else { "headers" })?;
        for (name, variable) in self.texts(entry, "env_http_headers")? {
            headers.extend(
                env::var_os(&variable).and_then(|_| self.value_of(&variable)).map(|value| (name, value)),
            );
        }
        let token = entry["bearer_token_env_var"].as_str().and_then(|variable| self.value_of(variable));
        headers.extend(token.map(|token| ("Authorization".into(), format!("Bearer {token}"))));
        Ok(headers)
    }

    fn path(&mut self, written: &str) -> PathBuf {
        self.project.join(anchored(&self.expand(written), None))
    }

    fn texts(&mut self, entry: &Value, field: &str) -> Result<BTreeMap<String, String>, String> {
        let fault = || format!("its `{field}` is not an object of texts");
        let written =
            if entry[field].is_null() { None } else { Some(entry[field].as_object().ok_or_else(fault)?) };
        let set = written.into_iter().flatten().filter(|(_, value)| !value.is_null());
        set.map(|(name, value)| Ok((name.clone(), self.expand(&scalar(value).ok_or_else(fault)?)))).collect()
    }

    /// Expands variables. A value that looks secret, or is unavailable, becomes a reference to a secret.
    fn expand(&mut self, written: &str) -> String {
        if self.is_codexs {
            return written.into();
        }
        let mut expanded = String::new();
        let mut rest = written;
        while let Some((before, (inside, after))) =
            rest.split_once("${").and_then(|(before, after)| Some((before, after.split_once('}')?)))
        {
            expanded += before;
            expanded += &self.value_of(inside).unwrap_or_else(|| format!("${{{inside}}}"));
            rest = after;
        }
        expanded + rest
    }

    fn value_of(&mut self, inside: &str) -> Option<String> {
        let text = |path: &Path| path.to_str().map(String::from);
        match inside {
            "workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR" | "CLAUDE_PLUGIN_ROOT" => {
                return text(self.project);
            }
            "workspaceFolderBasename" => return text(self.project.file_name()?.as_ref()),
            "userHome" => return text(&env::home_dir()?),
            "pathSeparator" | "/" => return Some("/".into()),
            _ => {}
        }
        if let Some(input) = inside.strip_prefix("input:") {
            return Some(format!("${{secrets.{input}}}"));
        }
        if ["workspaceFolder:", "config:", "command:"].iter().any(|kind| inside.starts_with(kind)) {
            self.notes.push(format!("only its editor knows `${{{inside}}}`, which stays as it is written"));
        }
        let variable = inside.strip_prefix("env:").unwrap_or(inside);
        let (name, default) =
            variable.split_once(":-").map_or((variable, None), |(name, default)| (name, Some(default)));
        check_variable_name(&format!("{name}_")).ok().filter(|()| !name.is_empty())?;
        Some(match env::var(name).ok().filter(|value| !value.is_empty()).as_deref().or(default) {
            Some(value)
                if looks_secret(if doubt::is_password_name(name) { "secret" } else { name }, value) =>
            {
                format!("${{secrets.{}}}", self.vault.keep(name, value))
            }
            Some(value) => value.into(),
            None => format!("${{secrets.{name}}}"),
        })
    }
}

fn list(value: &Value, field: &str) -> Result<Vec<String>, String> {
    let items = if value.is_null() {
        Some(Vec::new())
    } else {
        value.as_array().and_then(|items| items.iter().map(scalar).collect())
    };
    items.ok_or_else(|| format!("its `{field}` is not a list of texts"))
}
