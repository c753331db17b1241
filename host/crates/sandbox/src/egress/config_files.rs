//! The files in which npm, pip and uv keep their settings. A mod cannot see them, so they are turned into variables.

use std::{
    collections::BTreeMap,
    env, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use modhost_protocol::text;
use toml::{Table, Value};

pub type Variables = BTreeMap<String, String>;

/// The prefix of the variables that hold npm's settings.
pub const NPM: &str = "npm_config_";

/// uv's keys, and their variables.
const UV_KEYS: [(&str, &str); 11] = [
    ("allow-insecure-host", "UV_INSECURE_HOST"),
    ("extra-index-url", "UV_EXTRA_INDEX_URL"),
    ("find-links", "UV_FIND_LINKS"),
    ("http-proxy", "HTTP_PROXY"),
    ("https-proxy", "HTTPS_PROXY"),
    ("index-strategy", "UV_INDEX_STRATEGY"),
    ("index-url", "UV_DEFAULT_INDEX"),
    ("native-tls", "UV_NATIVE_TLS"),
    ("no-proxy", "NO_PROXY"),
    ("python-install-mirror", "UV_PYTHON_INSTALL_MIRROR"),
    ("system-certs", "UV_SYSTEM_CERTS"),
];

pub struct ConfigFiles<'a> {
    pub environment: &'a Variables,
    pub home: Option<PathBuf>,
}

impl ConfigFiles<'_> {
    /// Reads the user's file. npm itself reads the one beside its installation.
    pub fn npm(&self) -> Result<Variables, String> {
        let named = self.named_by("npm_config_userconfig").or(self.named_by("NPM_CONFIG_USERCONFIG"));
        let text = read(named.or(self.in_home(".npmrc")).as_deref())?;
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with([';', '#']));
        let entry = |(key, value): (&str, &str)| {
            let value = value.trim();
            let quoted =
                ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
            let value = quoted.unwrap_or_else(|| value.split([';', '#']).next().unwrap_or_default().trim());
            (npm_variable(&self.expand(key.trim())), self.expand(value))
        };
        let is_set = |(name, value): &(String, String)| match value.as_str() {
            "" | "null" => false,
            "false" => !name.ends_with("proxy"),
            _ => true,
        };
        Ok(lines.filter_map(|line| line.split_once('=')).map(entry).filter(is_set).collect())
    }

    /// A later file wins over an earlier one, and the section `install` over `global`.
    pub fn pip(&self) -> Result<Variables, String> {
        let named = self.named_by("PIP_CONFIG_FILE");
        if named.as_deref() == Some(Path::new("/dev/null")) {
            return Ok(Variables::new());
        }
        let mut files: Vec<_> = self.system_folders().map(|folder| folder.join("pip/pip.conf")).collect();
        files.push("/etc/pip.conf".into());
        match named.filter(|named| named.exists()) {
            Some(named) => files.push(named),
            None => {
                files.extend(self.in_home(".pip/pip.conf").into_iter().chain(self.in_config("pip/pip.conf")))
            }
        }
        let texts: Vec<_> = files.iter().map(|file| read(Some(file))).collect::<Result<_, _>>()?;
        let entries = ["[global]", "[install]"]
            .iter()
            .flat_map(|section| texts.iter().flat_map(move |text| ini_section(text, section)));
        let variable =
            |(key, value): (&str, String)| (format!("PIP_{}", key.to_uppercase().replace('-', "_")), value);
        Ok(entries.filter(|(_, value)| !value.is_empty()).map(variable).collect())
    }

    pub fn uv(&self) -> Result<Variables, String> {
        let mut system = self.system_folders().chain(["/etc".into()]).map(|folder| folder.join("uv/uv.toml"));
        let files = match self.named_by("UV_CONFIG_FILE") {
            Some(named) => vec![named],
            None if self.environment.contains_key("UV_NO_CONFIG") => Vec::new(),
            None => {
                system.find(|file| file.is_file()).into_iter().chain(self.in_config("uv/uv.toml")).collect()
            }
        };
        let mut variables = Variables::new();
        for file in files {
            // The parser's own message would quote the line, which may hold a password.
            let faulty = |_| format!("the host's {} is not TOML; `uv` says where", file.display());
            add_uv_settings(&read(Some(&file))?.parse().map_err(faulty)?, &mut variables);
        }
        Ok(variables)
    }

    pub fn netrc(&self) -> Result<String, String> {
        read(self.named_by("NETRC").or(self.in_home(".netrc")).as_deref())
    }

    /// Fills in `${NAME}`, as npm does.
    fn expand(&self, written: &str) -> String {
        let mut parts = written.split("${");
        let start = parts.next().unwrap_or_default().to_owned();
        parts.fold(start, |text, part| {
            let (name, rest) = part.split_once('}').unwrap_or(("", part));
            text + self.environment.get(name.trim_end_matches('?')).map_or("", String::as_str) + rest
        })
    }

    fn named_by(&self, variable: &str) -> Option<PathBuf> {
        self.environment.get(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
    }

    fn in_home(&self, path: &str) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join(path))
    }

    fn in_config(&self, path: &str) -> Option<PathBuf> {
        Some(self.named_by("XDG_CONFIG_HOME").or(self.in_home(".config"))?.join(path))
    }

    fn system_folders(&self) -> impl Iterator<Item = PathBuf> {
        env::split_paths(self.environment.get("XDG_CONFIG_DIRS").map_or("/etc/xdg", String::as_str))
    }
}

/// The name of the variable for one of npm's keys.
pub fn npm_variable(key: &str) -> String {
    if key.starts_with(['/', '@']) {
        format!("{NPM}{key}")
    } else {
        format!("{NPM}{}", key.to_lowercase().replace('-', "_"))
    }
}

/// A file that the host's user cannot open counts as empty, as it does for the programs themselves.
fn read(file: Option<&Path>) -> Result<String, String> {
    let Some(file) = file.filter(|file| file.is_file()) else { return Ok(String::new()) };
    let text = match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(String::new()),
        Err(error) => Err(error.to_string()),
        Ok(bytes) => Ok(text::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into())),
    };
    text.map_err(|why| format!("cannot read the host's {}: {why}", file.display()))
}

/// As Python reads it: a line that is indented further than a key continues that key's value.
fn ini_section<'a>(text: &'a str, wanted: &str) -> Vec<(&'a str, String)> {
    let mut entries: Vec<(&str, String)> = Vec::new();
    let mut section = "";
    let mut key_indent = usize::MAX;
    for line in text.lines() {
        let indent = line.len() - line.trim_start().len();
        let line = line.trim();
        if line.starts_with('[') {
            section = line;
            key_indent = usize::MAX;
        } else if section != wanted || line.is_empty() || line.starts_with([';', '#']) {
            continue;
        } else if let Some((_, value)) = entries.last_mut().filter(|_| indent > key_indent) {
            *value = format!("{value} {line}").trim_start().into();
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            entries.push((key.trim(), value.trim().into()));
            key_indent = indent;
        }
    }
    entries
}

/// A single value replaces that of an earlier file, and a list goes before that file's.
fn add_uv_settings(settings: &Table, variables: &mut Variables) {
    let mut add = |name: &str, value: &Value| {
        let separator = if ["UV_FIND_LINKS", "NO_PROXY"].contains(&name) { "," } else { " " };
        let text = match value {
            Value::Array(items) => {
                let earlier = variables.get(name).map(String::as_str);
                Vec::from_iter(items.iter().filter_map(Value::as_str).chain(earlier)).join(separator)
            }
            Value::Boolean(flag) => flag.to_string(),
            other => other.as_str().unwrap_or_default().into(),
        };
        variables.extend((!text.is_empty()).then(|| (name.into(), text)));
    };
    for (key, name) in UV_KEYS {
        if let Some(value) = settings.get(key) {
            add(name, value);
        }
    }
    for index in settings.get("index").and_then(Value::as_array).into_iter().flatten().rev() {
        let text = |key: &str| index.get(key).and_then(Value::as_str);
        let is = |key: &str| index.get(key).and_then(Value::as_bool) == Some(true);
        // An explicit index applies only to a project that defines it again.
        let Some(url) = text("url").filter(|_| !is("explicit")) else { continue };
        let named = text("name").map_or(url.into(), |name| format!("{name}={url}"));
        if text("format") == Some("flat") {
            add("UV_FIND_LINKS", &vec![url].into());
        } else if is("default") {
            add("UV_DEFAULT_INDEX", &named.into());
        } else {
            add("UV_INDEX", &vec![named].into());
        }
    }
}
