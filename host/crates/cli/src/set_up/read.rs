//! Reads a set-up file. No message quotes a value, since one that is in the wrong place may be a secret.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
};

use modhost_common::{
    error::Result,
    release::{overrides, overrides::Overrides},
};
use modhost_package::{
    servers::{ServerSpec, anchored},
    source::Source,
};
use modhost_protocol::{ModId, RawJson, manifest::NetworkRule, text::nearest};
use modhost_set_up::{AgentSetUp, ModSetUp, SetUp};
use toml_edit::{ImDocument, Item};

use super::{
    VERSION,
    faults::Faults,
    secrets::{Reference, Referrer, Table},
    values,
};

const COMMON_KEYS: [&str; 9] = [
    "enabled",
    "settings",
    "settings_json",
    "secret_settings",
    "secrets",
    "plain",
    "policy",
    "daily_tokens",
    "pins",
];
/// The keys of each kind of entry. The first key is the one that identifies the kind.
const KINDS: [&[&str]; 3] =
    [&["source", "digest"], &["command", "env", "cwd", "read", "write", "network"], &["url", "headers"]];

#[derive(Default)]
pub struct SetUpFile {
    /// The set-up without its secrets, which `references` locates.
    pub set_up: SetUp,
    pub references: BTreeMap<Referrer, Reference>,
}

/// Relative paths are taken from `folder`.
pub fn set_up(name: &str, text: &str, folder: &Path, prunes: bool) -> Result<(SetUpFile, Faults)> {
    let mut reader = Reader { text, folder, faults: Faults::of(name, text), file: SetUpFile::default() };
    match ImDocument::parse(text) {
        Ok(document) => reader.document(&Field { path: Vec::new(), item: document.as_item() }, prunes),
        Err(error) => {
            let message = format!("this is not TOML: {}", error.message().replace('\n', "; "));
            let fix = "correct it there; text goes in straight quotes, and a backslash in it is doubled";
            reader.faults.add_at(error.span().map(|span| span.start), &[], message, fix);
        }
    }
    reader.faults.conclude()?;
    Ok((reader.file, reader.faults))
}

struct Reader<'a> {
    text: &'a str,
    folder: &'a Path,
    faults: Faults,
    file: SetUpFile,
}

struct Field<'a> {
    path: Vec<&'a str>,
    item: &'a Item,
}

type Fields<'a> = BTreeMap<&'a str, Field<'a>>;

impl Reader<'_> {
    fn document(&mut self, top: &Field<'_>, prunes: bool) {
        let version = top.item.get("version").map(Item::as_integer);
        if version.flatten().is_some_and(|version| version > VERSION) {
            self.entries(Some(top));
            return self.faults.add(
                &["version"],
                format!("this modhost reads version {VERSION}"),
                "upgrade modhost",
            );
        }
        let fields = self.table(top, &["version", "require_signatures", "disabled_skills", "mods", "agents"]);
        match version {
            Some(Some(VERSION)) if prunes && fields.len() == 1 => self.faults.add(
                &[],
                "it names no mod or agent, so --prune would remove them all",
                "if you mean that, add the line [mods]",
            ),
            Some(Some(VERSION)) => {}
            None if top.item.as_table().is_some_and(|table| table.is_empty()) => {
                self.faults.add(&[], "it is empty", "`modhost export` writes a set-up");
            }
            None => self.faults.add(&[], "it has no version", &format!("begin it with version = {VERSION}")),
            Some(_) => self.faults.add(
                &["version"],
                "there is no such version",
                &format!("write version = {VERSION}"),
            ),
        }
        self.file.set_up.require_signatures = self.boolean(fields.get("require_signatures")).unwrap_or(false);
        self.file.set_up.disabled_skills = self.names(fields.get("disabled_skills"));
        for (id, field) in self.entries(fields.get("mods")) {
            let entry = self.one_mod(id, &field);
            self.file.set_up.mods.insert(id.into(), entry);
        }
        for (name, field) in self.entries(fields.get("agents")) {
            let agent = self.agent(&field);
            self.file.set_up.agents.insert(name.into(), agent);
        }
    }

    fn one_mod(&mut self, id: &str, field: &Field<'_>) -> ModSetUp {
        if let Err(why) = id.parse::<ModId>() {
            let fix = ModId::from_name(id).map_or("use the mod's id".into(), |near| format!("use `{near}`"));
            self.faults.add(&field.path, format!("this cannot be an id: {why}"), &fix);
        }
        let fields = self.table(field, &[KINDS.concat(), COMMON_KEYS.into()].concat());
        let kind = KINDS.into_iter().find(|keys| fields.contains_key(keys[0])).unwrap_or(KINDS[0]);
        for (key, field) in &fields {
            match KINDS.iter().find(|keys| **keys != kind && keys.contains(key)) {
                Some([first, ..]) if first == key => {
                    self.faults.add(
                        &field.path,
                        format!("the mod already has a `{}`", kind[0]),
                        "keep one of the two",
                    );
                }
                Some([first, ..]) => {
                    self.faults.add(&field.path, format!("this is for a mod with a `{first}`"), "remove it")
                }
                _ => {}
            }
        }
        let digest = fields.get("digest").and_then(|field| {
            let digest =
                field.item.as_str().filter(|digest| digest.len() == 64 && hex::decode(digest).is_ok());
            self.expect(field, digest, "64 hex digits in quotes, as `modhost export` does")
                .map(str::to_lowercase)
        });
        for table in [Table::Secrets, Table::SecretSettings] {
            for (key, field) in self.entries(fields.get(table.name())) {
                let referrer = Referrer { id: id.into(), table, key: key.into() };
                let reference = self.reference(&field);
                self.file.references.extend(reference.map(|reference| (referrer, reference)));
            }
        }
        if let Some(field) = fields.get("plain").filter(|_| kind == KINDS[0]) {
            self.faults.add(&field.path, "this is for a mod with a `command` or a `url`", "remove it");
        }
        ModSetUp {
            source: fields.get("source").and_then(|field| self.source(field)),
            digest,
            server: (kind != KINDS[0]).then(|| self.server(&fields)),
            enabled: self.boolean(fields.get("enabled")).unwrap_or(true),
            settings: self.settings(&fields),
            policy: self.policy(fields.get("policy")),
            daily_tokens: fields.get("daily_tokens").and_then(|field| self.number(field, 0)),
            pins: fields.get("pins").map(|field| self.pins(field)),
            ..ModSetUp::default()
        }
    }

    fn source(&mut self, field: &Field<'_>) -> Option<String> {
        let written = self.string(field)?;
        if let Some(repository) =
            written.strip_prefix("git+").filter(|rest| !rest.is_empty() && !rest.contains(':'))
        {
            let (repository, revision) =
                repository.split_at(repository.find('#').unwrap_or(repository.len()));
            return Some(format!("git+{}{revision}", self.path(repository).display()));
        }
        if reqwest::Url::parse(written.trim_start_matches("git+")).is_ok_and(|url| url.password().is_some()) {
            self.faults.add(
                &field.path,
                "the URL holds a password",
                "remove it; git can use a credential helper or an SSH key",
            );
        }
        match Source::parse(&written) {
            Ok(Source::Path(path)) => Some(self.path(&path.to_string_lossy()).display().to_string()),
            Ok(_) => Some(written),
            Err(error) => {
                self.faults.add(&field.path, error.message(), error.hint().unwrap_or_default());
                None
            }
        }
    }

    fn server(&mut self, fields: &Fields<'_>) -> ServerSpec {
        let cwd = fields.get("cwd").and_then(|field| self.string(field)).map(|cwd| self.path(&cwd));
        let words = fields.get("command").and_then(|field| {
            let words = strings(field.item).filter(|words| !words.is_empty());
            self.expect(field, words, r#"a list of words, such as ["uvx", "mcp-server-time"]"#)
        });
        // Resolve only what is plainly a path, so that the set-up means the same whatever files lie beside it.
        let anchor = |word: String| {
            if cwd.is_none() && (word.starts_with("./") || word.starts_with("../")) {
                self.path(&word).display().to_string()
            } else {
                anchored(&word, None)
            }
        };
        ServerSpec {
            command: words.into_iter().flatten().map(anchor).collect(),
            env: self.texts(fields.get("env")),
            read: self.paths(fields.get("read")),
            write: self.paths(fields.get("write")),
            network: fields.get("network").and_then(|field| self.network(field)).unwrap_or_default(),
            url: fields.get("url").and_then(|field| self.string(field)),
            headers: self.texts(fields.get("headers")),
            plain: self.names(fields.get("plain")),
            cwd,
            ..ServerSpec::default()
        }
    }

    /// An empty list is refused, since a server with no list may reach any other machine.
    fn network(&mut self, field: &Field<'_>) -> Option<Vec<NetworkRule>> {
        let rules = values::to_json(field.item, self.text)
            .and_then(|json| serde_json::from_str::<Vec<_>>(&json).ok());
        let rules = rules.filter(|rules| !rules.is_empty());
        self.expect(field, rules, r#"a list of hosts with their ports, such as ["api.example.com:443"]"#)
    }

    fn settings(&mut self, fields: &Fields<'_>) -> BTreeMap<String, RawJson> {
        let mut settings = BTreeMap::new();
        for (key, field) in self.entries(fields.get("settings")) {
            let json = values::to_json(field.item, self.text)
                .and_then(|json| RawJson::from_slice(json.as_bytes()).ok());
            let json = self.expect(&field, json, "a value that JSON can hold, so no inf or nan");
            settings.extend(json.map(|json| (key.to_owned(), json)));
        }
        for (key, field) in self.entries(fields.get("settings_json")) {
            let json = field.item.as_str().and_then(|json| RawJson::from_slice(json.as_bytes()).ok());
            let Some(json) = self.expect(&field, json, r#"JSON in single quotes, such as '{"limit": null}'"#)
            else {
                continue;
            };
            if settings.insert(key.into(), json).is_some() {
                self.faults.add(&field.path, "it is in `settings` too", "keep one of the two");
            }
        }
        let referred = fields.get("secret_settings").filter(|field| field.item.is_table_like());
        for field in self
            .entries(referred)
            .iter()
            .filter(|(key, _)| settings.contains_key(**key))
            .map(|(_, field)| field)
        {
            self.faults.add(&field.path, "it is in `settings` too", "keep one of the two");
        }
        settings
    }

    /// A dotted key and tables inside one another mean the same.
    fn policy(&mut self, table: Option<&Field<'_>>) -> Overrides {
        let mut policy = Overrides::default();
        for field in self.entries(table).into_values() {
            let key = field.path[3..].join(".");
            if field.item.is_table_like() && !overrides::BY_NAME.contains(&key.as_str()) {
                policy.0.extend(self.policy(Some(&field)).0);
                continue;
            }
            let value = if ["permissions.read", "permissions.write"].contains(&key.as_str()) {
                serde_json::to_value(self.paths(Some(&field))).ok()
            } else {
                values::to_json(field.item, self.text).and_then(|json| serde_json::from_str(&json).ok())
            };
            let Some(value) = self.expect(&field, value, "a value as mod.json has it") else { continue };
            if let Err(error) = overrides::check(&key, &value) {
                self.faults.add(&field.path, "a policy cannot have this", error.hint().unwrap_or_default());
            }
            policy.0.insert(key, value);
        }
        policy
    }

    fn pins(&mut self, table: &Field<'_>) -> BTreeMap<String, Vec<String>> {
        let form = "a list of digests in quotes, as `modhost export` does";
        let entries = self.entries(Some(table));
        entries
            .iter()
            .filter_map(|(tool, field)| {
                Some(((*tool).into(), self.expect(field, strings(field.item), form)?))
            })
            .collect()
    }

    fn number(&mut self, field: &Field<'_>, least: u64) -> Option<u64> {
        let number = field.item.as_integer().and_then(|number| u64::try_from(number).ok());
        self.expect(
            field,
            number.filter(|number| *number >= least),
            &format!("a whole number from {least} up"),
        )
    }

    fn boolean(&mut self, field: Option<&Field<'_>>) -> Option<bool> {
        self.expect(field?, field?.item.as_bool(), "true or false")
    }

    fn names(&mut self, field: Option<&Field<'_>>) -> BTreeSet<String> {
        let names =
            field.and_then(|field| self.expect(field, strings(field.item), "a list of names in quotes"));
        names.into_iter().flatten().collect()
    }

    fn reference(&mut self, field: &Field<'_>) -> Option<Reference> {
        const FORMS: &str = r#"write { env = "VARIABLE" } or { file = "PATH" }"#;
        if !field.item.is_table_like() {
            self.faults.add(&field.path, "a secret's value may not be in the file", FORMS);
            return None;
        }
        let fields = self.table(field, &["env", "file"]);
        match (fields.get("env"), fields.get("file")) {
            (Some(variable), None) => {
                let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
                let name =
                    variable.item.as_str().filter(|name| !name.is_empty() && name.bytes().all(is_legal));
                self.expect(variable, name, "a variable's name in quotes, with no $")
                    .map(|name| Reference::Variable(name.into()))
            }
            (None, Some(file)) => self.string(file).map(|file| Reference::File(self.path(&file))),
            _ => {
                self.faults.add(&field.path, "it needs either `env` or `file`", FORMS);
                None
            }
        }
    }

    fn agent(&mut self, field: &Field<'_>) -> AgentSetUp {
        let fields =
            self.table(field, &["grants", "ask", "pinned", "calls_per_minute", "mod_calls_per_minute"]);
        let by_mod = self.entries(fields.get("mod_calls_per_minute"));
        AgentSetUp {
            grants: self.tools_by_mod(fields.get("grants")),
            ask: self.tools_by_mod(fields.get("ask")),
            pinned: self.names(fields.get("pinned")),
            calls_per_minute: fields.get("calls_per_minute").and_then(|field| self.number(field, 1)),
            mod_calls_per_minute: by_mod
                .iter()
                .filter_map(|(id, field)| Some(((*id).into(), self.number(field, 1)?)))
                .collect(),
        }
    }

    /// `None` stands for the whole mod.
    fn tools_by_mod(&mut self, table: Option<&Field<'_>>) -> BTreeMap<String, Option<BTreeSet<String>>> {
        let mut by_mod = BTreeMap::new();
        for (id, field) in self.entries(table) {
            let tools = match field.item.as_bool() {
                Some(is_whole) => Some((!is_whole).then(Vec::new)),
                None => strings(field.item).map(Some),
            };
            let tools =
                self.expect(&field, tools, r#"true for the whole mod, or a list of tools such as ["find"]"#);
            by_mod.extend(tools.map(|tools| (id.to_owned(), tools.map(BTreeSet::from_iter))));
        }
        by_mod
    }

    fn entries<'a>(&mut self, field: Option<&Field<'a>>) -> Fields<'a> {
        let Some(field) = field else { return Fields::new() };
        let form = format!(
            "a table, [{}]",
            field.path.iter().map(|key| values::key(key)).collect::<Vec<_>>().join(".")
        );
        let Some(table) = self.expect(field, field.item.as_table_like(), &form) else { return Fields::new() };
        let entry = |(key, item)| {
            let path = [field.path.as_slice(), &[key]].concat();
            if let Some(span) = table.key(key).and_then(|key| key.span()) {
                self.faults.record_offset(&path, span.start);
                // The host reports faults in either table under `settings`.
                if let [mods, id, "settings_json", key] = path[..] {
                    self.faults.record_offset(&[mods, id, "settings", key], span.start);
                }
            }
            (key, Field { path, item })
        };
        table.iter().map(entry).collect()
    }

    fn table<'a>(&mut self, field: &Field<'a>, known: &[&str]) -> Fields<'a> {
        let mut fields = self.entries(Some(field));
        fields.retain(|key, field| {
            if !known.contains(key) {
                let fix = match nearest(key, known.iter().copied()) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => format!("the keys here are {}", known.join(", ")),
                };
                self.faults.add(&field.path, "there is no such key", &fix);
            }
            known.contains(key)
        });
        fields
    }

    fn texts(&mut self, field: Option<&Field<'_>>) -> BTreeMap<String, String> {
        self.entries(field)
            .iter()
            .filter_map(|(name, field)| Some(((*name).into(), self.string(field)?)))
            .collect()
    }

    fn paths(&mut self, field: Option<&Field<'_>>) -> Vec<PathBuf> {
        let written = field.and_then(|field| {
            self.expect(field, strings(field.item), r#"a list of paths, such as ["./notes"]"#)
        });
        written.iter().flatten().map(|path| self.path(path)).collect()
    }

    fn string(&mut self, field: &Field<'_>) -> Option<String> {
        self.expect(field, field.item.as_str(), "text in quotes").map(Into::into)
    }

    fn path(&self, written: &str) -> PathBuf {
        let mut folder = self.folder;
        let expanded = PathBuf::from(anchored(written, None));
        let mut rest = expanded.components().filter(|part| *part != Component::CurDir).peekable();
        // The folder has no links in it, so going up needs no look at the disk.
        while rest.next_if_eq(&Component::ParentDir).is_some() {
            folder = folder.parent().unwrap_or(folder);
        }
        folder.components().chain(rest).collect()
    }

    fn expect<T>(&mut self, field: &Field<'_>, found: Option<T>, form: &str) -> Option<T> {
        if found.is_none() {
            self.faults.add(&field.path, "this value is not allowed", &format!("write {form}"));
        }
        found
    }
}

fn strings(item: &Item) -> Option<Vec<String>> {
    item.as_array()?.iter().map(|value| value.as_str().map(Into::into)).collect()
}
