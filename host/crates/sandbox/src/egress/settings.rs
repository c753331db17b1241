//! What the host's user has set for reaching the network, as the variables that programs read it from.

use std::{collections::BTreeMap, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::config_files::{ConfigFiles, NPM, Variables, npm_variable};

/// Programs differ in whether they read these in uppercase or lowercase, so both are set.
const IN_BOTH_CASES: [(&str, Content); 11] = [
    ("all_proxy", Content::Proxy),
    ("ftp_proxy", Content::Proxy),
    ("http_proxy", Content::Proxy),
    ("https_proxy", Content::Proxy),
    ("no_proxy", Content::Text),
    ("npm_config_cafile", Content::Paths),
    ("npm_config_https_proxy", Content::Proxy),
    ("npm_config_noproxy", Content::Text),
    ("npm_config_proxy", Content::Proxy),
    ("npm_config_registry", MIRRORS),
    ("npm_config_strict_ssl", Content::Text),
];
const MIRRORS: Content = Content::Mirrors(' ');
const IN_UPPERCASE: [(Content, &[&str]); 5] = [
    (Content::Proxy, &["PIP_PROXY"]),
    (
        Content::Paths,
        &[
            "AWS_CA_BUNDLE",
            "CARGO_HTTP_CAINFO",
            "CURL_CA_BUNDLE",
            "DENO_CERT",
            "GIT_PROXY_SSL_CAINFO",
            "GIT_SSL_CAINFO",
            "GIT_SSL_CAPATH",
            "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
            "HTTPLIB2_CA_CERTS",
            "NIX_SSL_CERT_FILE",
            "NODE_EXTRA_CA_CERTS",
            "PIP_CERT",
            "REQUESTS_CA_BUNDLE",
            "SSL_CERT_DIR",
            "SSL_CERT_FILE",
        ],
    ),
    (
        MIRRORS,
        &[
            "BUN_CONFIG_REGISTRY",
            "COREPACK_NPM_REGISTRY",
            "PIP_EXTRA_INDEX_URL",
            "PIP_FIND_LINKS",
            "PIP_INDEX_URL",
            "UV_DEFAULT_INDEX",
            "UV_EXTRA_INDEX_URL",
            "UV_INDEX",
            "UV_INDEX_URL",
            "UV_PYTHON_INSTALL_MIRROR",
            "YARN_NPM_REGISTRY_SERVER",
            "YARN_REGISTRY",
        ],
    ),
    (Content::Mirrors(','), &["UV_FIND_LINKS"]),
    (
        Content::Text,
        &[
            "DENO_TLS_CA_STORE",
            "NODE_USE_ENV_PROXY",
            "NODE_USE_SYSTEM_CA",
            "PIP_NO_INDEX",
            "PIP_TRUSTED_HOST",
            "UV_HTTP_TIMEOUT",
            "UV_INDEX_STRATEGY",
            "UV_INSECURE_HOST",
            "UV_NATIVE_TLS",
            "UV_OFFLINE",
            "UV_PYTHON_DOWNLOADS",
            "UV_SYSTEM_CERTS",
        ],
    ),
];

/// What a variable holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Text,
    /// Certificates, as files or folders between colons.
    Paths,
    Proxy,
    /// URLs or folders, separated by this character.
    Mirrors(char),
}

#[derive(Default)]
pub struct Settings {
    /// The variables that are passed on. They may still hold passwords.
    pub variables: BTreeMap<String, (Content, String)>,
    /// Every variable and setting, among which the logins for mirrors are sought.
    all: Variables,
    netrc: String,
    home: Option<PathBuf>,
}

/// A user's name and password.
#[derive(Clone)]
pub struct Login(pub String, pub String);

impl Settings {
    /// A variable wins over a file, as it does in each program. It blocks.
    pub fn read(environment: &Variables, home: Option<PathBuf>) -> Result<Self, String> {
        let files = ConfigFiles { environment, home };
        let mut all = Variables::from_iter([files.npm()?, files.pip()?, files.uv()?].into_iter().flatten());
        if environment.contains_key("UV_INDEX_URL") {
            all.remove("UV_DEFAULT_INDEX");
        }
        let set = environment.iter().filter(|(_, value)| !value.trim().is_empty());
        all.extend(set.map(|(name, value)| match name.get(..NPM.len()) {
            Some(start) if start.eq_ignore_ascii_case(NPM) => {
                (npm_variable(&name[NPM.len()..]), value.clone())
            }
            _ => (name.clone(), value.clone()),
        }));
        complete(&mut all);
        let passed_on =
            |(name, value): (&String, &String)| Some((name.clone(), (content_of(name)?, value.clone())));
        let variables = all.iter().filter_map(passed_on).collect();
        Ok(Self { variables, all, netrc: files.netrc()?, home: files.home })
    }

    /// npm and pip take `~/` for the home folder, and a mod's is not the host's.
    pub fn expand_home(&self, written: &str) -> PathBuf {
        let below_home = self.home.as_ref().zip(written.strip_prefix("~/"));
        below_home.map_or(written.into(), |(home, rest)| home.join(rest))
    }

    /// Every file or folder of certificates.
    pub fn authorities(&self) -> Vec<PathBuf> {
        let paths = self.variables.values().filter(|(content, _)| *content == Content::Paths);
        paths.flat_map(|(_, paths)| paths.split(':')).map(|path| self.expand_home(path)).collect()
    }

    /// The `Authorization` header that its own program would send to a mirror. `index` is `uv`'s name for it.
    pub fn authorization(&self, url: &Url, index: Option<&str>, is_for_npm: bool) -> Option<String> {
        match login_in(url) {
            Some(login) => Some(login.header()),
            None if is_for_npm => self.npm_authorization(url),
            None => index
                .and_then(|index| self.uv_login(index))
                .or_else(|| self.netrc_login(url))
                .map(Login::header),
        }
    }

    /// npm takes the login of the longest path that the registry's begins with.
    fn npm_authorization(&self, url: &Url) -> Option<String> {
        let scope = npm_scope_of(url);
        let with_and_without_slash = |(end, _)| [&scope[..=end], &scope[..end]];
        scope.rmatch_indices('/').flat_map(with_and_without_slash).find_map(|scope| {
            let get = |key: &str| self.all.get(&format!("{NPM}{scope}:{key}"));
            let login = || {
                let password = String::from_utf8(BASE64_STANDARD.decode(get("_password")?).ok()?).ok()?;
                Some(Login(get("username")?.clone(), password).header())
            };
            let token = get("_authToken").map(|token| format!("Bearer {token}"));
            token.or_else(|| Some(format!("Basic {}", get("_auth")?))).or_else(login)
        })
    }

    fn uv_login(&self, index: &str) -> Option<Login> {
        let index = index.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let get = |part: &str| self.all.get(&format!("UV_INDEX_{index}_{part}")).cloned();
        match (get("USERNAME"), get("PASSWORD")) {
            (None, None) => None,
            (user, password) => Some(Login(user.unwrap_or_default(), password.unwrap_or_default())),
        }
    }

    fn netrc_login(&self, url: &Url) -> Option<Login> {
        let lines = self.netrc.lines().filter(|line| !line.trim_start().starts_with('#'));
        let words: Vec<_> =
            lines.flat_map(str::split_whitespace).map(|word| word.trim_matches('"')).collect();
        let mut entries = words.split(|word| ["machine", "default", "macdef"].contains(word));
        let entry = entries.find(|entry| entry.first().copied() == url.host_str())?;
        let get =
            |key: &str| entry[1..].chunks_exact(2).find(|pair| pair[0] == key).map(|pair| pair[1].to_owned());
        Some(Login(get("login").unwrap_or_default(), get("password")?))
    }
}

impl Login {
    pub fn header(self) -> String {
        format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", self.0, self.1)))
    }
}

/// A user's name alone counts too, since some mirrors take a token there.
pub fn login_in(url: &Url) -> Option<Login> {
    let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let has_login = !url.username().is_empty() || url.password().is_some();
    has_login.then(|| Login(decode(url.username()), decode(url.password().unwrap_or_default())))
}

/// A registry as npm names it in the keys for its login: `//host/path/`.
pub fn npm_scope_of(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("//{}{port}{}/", url.host_str().unwrap_or_default(), url.path().trim_end_matches('/'))
}

pub fn is_no_proxy(name: &str) -> bool {
    ["no_proxy", "npm_config_noproxy"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// Adds what keeps one program from going direct where another is told not to.
fn complete(all: &mut Variables) {
    let mut fill = |name: &str, from: &[&str]| {
        if let Some(value) = from.iter().find_map(|other| all.get(*other)).cloned() {
            all.entry(name.into()).or_insert(value);
        }
    };
    // Node and Python's own library do not read `all_proxy`.
    fill("http_proxy", &["HTTP_PROXY", "all_proxy", "ALL_PROXY"]);
    fill("https_proxy", &["HTTPS_PROXY", "all_proxy", "ALL_PROXY"]);
    for (name, _) in IN_BOTH_CASES {
        fill(name, &[&name.to_uppercase()]);
        fill(&name.to_uppercase(), &[name]);
    }
    if ["http_proxy", "https_proxy"].iter().any(|name| all.contains_key(*name)) {
        all.entry("NODE_USE_ENV_PROXY".into()).or_insert("1".into());
    }
    // The host installs with `uv` whatever its user does, and `uv` reads nothing of pip's.
    if !["UV_DEFAULT_INDEX", "UV_INDEX_URL"].iter().any(|name| all.contains_key(*name)) {
        for (name, of_pip) in
            [("UV_DEFAULT_INDEX", "PIP_INDEX_URL"), ("UV_INSECURE_HOST", "PIP_TRUSTED_HOST")]
        {
            if let Some(value) = all.get(of_pip).cloned() {
                all.entry(name.into()).or_insert(value);
            }
        }
    }
}

fn content_of(name: &str) -> Option<Content> {
    let is_scoped_registry = name.starts_with("npm_config_@") && name.ends_with(":registry");
    let in_both_cases = IN_BOTH_CASES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    let in_uppercase = IN_UPPERCASE.iter().find(|(_, names)| names.contains(&name));
    let known = in_both_cases.map(|(_, content)| *content).or(in_uppercase.map(|(content, _)| *content));
    known.or(is_scoped_registry.then_some(MIRRORS))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// With files in a home folder, and none of this machine's own.
    fn read(variables: &[(&str, &str)], files: &[(&str, &str)]) -> Settings {
        let home = tempfile::tempdir().unwrap();
        let empty = [("xdg/uv/uv.toml", "")];
        for (name, contents) in files.iter().chain(&empty) {
            fs::create_dir_all(home.path().join(name).parent().unwrap()).unwrap();
            fs::write(home.path().join(name), contents).unwrap();
        }
        let mut environment: Variables =
            variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        environment.insert("XDG_CONFIG_DIRS".into(), home.path().join("xdg").display().to_string());
        Settings::read(&environment, Some(home.path().into())).unwrap()
    }

    fn values<const N: usize>(settings: &Settings, names: [&str; N]) -> [String; N] {
        names.map(|name| settings.variables.get(name).map(|(_, value)| value.clone()).unwrap_or_default())
    }

    #[test]
    fn a_proxy_is_named_in_every_way_that_a_program_may_read() {
        let settings = read(
            &[("ALL_PROXY", "all:1"), ("HTTP_PROXY", "plain:2"), ("no_proxy", ".corp"), ("OTHER", "1")],
            &[],
        );
        assert_eq!(
            values(
                &settings,
                ["all_proxy", "http_proxy", "HTTPS_PROXY", "NO_PROXY", "NODE_USE_ENV_PROXY", "OTHER"]
            ),
            ["all:1", "plain:2", "all:1", ".corp", "1", ""]
        );
    }

    #[test]
    fn mirrors_are_read_from_each_programs_file_unless_a_variable_names_one() {
        let files = [
            (
                ".npmrc",
                "\u{feff}; ours\r\nregistry = \"https://${HOST}/npm/\"\r\n@a:registry=https://a/ # A\r\nfund=false\r\n",
            ),
            (
                ".config/pip/pip.conf",
                "[global]\nindex_url: https://pip/simple\n[install]\nfind-links =\n  /a\n  /b\n",
            ),
        ];
        let names = ["NPM_CONFIG_REGISTRY", "npm_config_@a:registry", "PIP_FIND_LINKS", "UV_DEFAULT_INDEX"];
        let settings = read(&[("HOST", "corp")], &files);
        assert_eq!(
            values(&settings, names),
            ["https://corp/npm/", "https://a/", "/a /b", "https://pip/simple"]
        );
        assert_eq!(values(&settings, ["npm_config_fund"]), [""]);

        let uv = "native-tls = true\n[[index]]\nname = 'corp'\nurl = 'https://uv/'\ndefault = true\n\
                  [[index]]\nurl = 'https://more/'\n[[index]]\nurl = 'https://named/'\nexplicit = true\n";
        let files = [files[0], files[1], (".config/uv/uv.toml", uv)];
        assert_eq!(
            values(
                &read(&[("NPM_CONFIG_REGISTRY", "https://set/")], &files),
                ["npm_config_registry", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_NATIVE_TLS"]
            ),
            ["https://set/", "corp=https://uv/", "https://more/", "true"]
        );
    }

    #[test]
    fn a_mirrors_login_is_found_where_its_program_keeps_it_and_is_not_passed_on() {
        let settings = read(
            &[
                ("TOKEN", "secret"),
                ("UV_INDEX_MY_CORP_USERNAME", "a"),
                ("UV_INDEX_MY_CORP_PASSWORD", "secret"),
            ],
            &[
                (
                    ".npmrc",
                    "//n/:_auth=secret\n//n/team/:_authToken=${TOKEN}\n//o:8/:username=a\n//o:8/:_password=Yg==\n",
                ),
                (".netrc", "machine other login x password y\nmachine p\n  login a\n  password b\n"),
            ],
        );
        let basic = |password: &str| Some(Login("a".into(), password.into()).header());
        for (url, index, is_for_npm, header) in [
            ("https://n/team/npm", None, true, Some("Bearer secret".into())),
            ("https://n/teams", None, true, Some("Basic secret".into())),
            ("https://o:8/", None, true, basic("b")),
            ("https://o/", None, true, None),
            ("https://a:p%40ss@u/", None, false, basic("p@ss")),
            ("https://u/", Some("my-corp"), false, basic("secret")),
            ("https://p/simple", None, false, basic("b")),
            ("https://q/simple", None, false, None),
        ] {
            assert_eq!(settings.authorization(&url.parse().unwrap(), index, is_for_npm), header, "{url}");
        }
        assert!(!format!("{:?}", settings.variables).contains("secret"));
    }
}
