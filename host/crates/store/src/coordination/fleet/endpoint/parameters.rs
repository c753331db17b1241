//! Decides from the URL and the environment how the connection is secured, and refuses what cannot be honoured.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use modhost_common::error::{Code, Error, Result};
use modhost_protocol::text::{excerpt, nearest};
use reqwest::Url;
use sqlx::postgres::PgConnectOptions;

use super::{
    ssl_mode::Mode,
    tls::{Server, Trust},
};

/// sqlx honours these.
const FOR_SQLX: [&str; 11] = [
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
    "sslcert",
    "sslkey",
    "statement-cache-capacity",
];
/// These are honoured here.
const FOR_TLS: [&str; 5] = ["sslmode", "sslrootcert", "sslcrl", "ssl", "requiressl"];
/// These protect nothing, so a URL that is shared with other programs may have them.
const WITHOUT_EFFECT: [&str; 12] = [
    "client_encoding",
    "connect_timeout",
    "fallback_application_name",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "sslcompression",
    "sslsni",
    "target_session_attrs",
    "tcp_user_timeout",
];
/// Protections that cannot be given: the parameter, its variable, and the values that ask for nothing.
const UNSUPPORTED: [(&str, &str, &[&str]); 10] = [
    ("channel_binding", "PGCHANNELBINDING", &["disable", "prefer"]),
    ("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    ("require_auth", "PGREQUIREAUTH", &[]),
    ("requirepeer", "PGREQUIREPEER", &[]),
    ("service", "PGSERVICE", &[]),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", &["TLSv1.3"]),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("sslcertmode", "PGSSLCERTMODE", &["allow"]),
    ("sslcrldir", "PGSSLCRLDIR", &[]),
    ("sslnegotiation", "PGSSLNEGOTIATION", &["postgres"]),
];

pub struct Parameters {
    /// The URL with only the parameters that sqlx honours.
    pub url: Url,
    pub server: Server,
}

impl Parameters {
    pub fn read(text: &str, variable: impl Fn(&str) -> Option<String>, home: Option<&Path>) -> Result<Self> {
        let mut url = Url::parse(text).map_err(|why| refusal(format!("it is not a URL: {why}")))?;
        let given: Vec<(String, String)> =
            url.query_pairs().map(|(name, value)| (canonical(&name).into(), value.into())).collect();
        given.iter().try_for_each(|(name, _)| check_known(name))?;
        url.query_pairs_mut().clear().extend_pairs(given.iter().filter(|(name, _)| is_for_sqlx(name)));

        let given = HashMap::<_, _>::from_iter(given);
        let setting = |name: &str, in_variable: &str| {
            given.get(name).cloned().or_else(|| variable(in_variable)).filter(|value| !value.is_empty())
        };
        for (name, in_variable, harmless) in UNSUPPORTED {
            if setting(name, in_variable).is_some_and(|value| !harmless.contains(&value.as_str())) {
                return Err(refusal(format!(
                    "modhost cannot honour `{name}`, or {in_variable}, with that value"
                ))
                .fix("remove it, and secure the connection with sslmode=verify-full and sslrootcert"));
            }
        }

        let named_roots = setting("sslrootcert", "PGSSLROOTCERT");
        let named_crl = setting("sslcrl", "PGSSLCRL");
        let uses_system_roots = named_roots.as_deref() == Some("system");
        let is_on = |value: &String| !matches!(value.as_str(), "" | "0" | "false");
        let url_requires = ["ssl", "requiressl"].iter().any(|name| given.get(*name).is_some_and(is_on));
        // The URL outranks the variables, also with the switches that came before `sslmode`.
        let mode = match setting("sslmode", "PGSSLMODE")
            .filter(|_| given.contains_key("sslmode") || !url_requires)
        {
            Some(text) => Mode::parse(&text)?,
            None if uses_system_roots => Mode::VerifyFull,
            None if url_requires || setting("requiressl", "PGREQUIRESSL").as_ref().is_some_and(is_on) => {
                Mode::Require
            }
            None => Mode::Prefer,
        };
        if uses_system_roots && mode != Mode::VerifyFull {
            let why = format!("sslmode={} is too weak for sslrootcert=system", mode.name());
            return Err(refusal(why).fix("use sslmode=verify-full"));
        }

        let options: PgConnectOptions = url.as_str().parse().map_err(|why| refusal(format!("{why}")))?;
        let names_socket = options.get_socket().is_some() || options.get_host().starts_with('/');
        // With an address, libpq connects over TCP whatever `host` is.
        let address = setting("hostaddr", "PGHOSTADDR");
        let socket_folder = options.get_socket().map(|folder| folder.to_string_lossy().into_owned());
        let mut server = Server {
            name: socket_folder
                .filter(|_| address.is_none())
                .unwrap_or(options.get_host().trim_matches(['[', ']']).into()),
            address,
            port: options.get_port(),
            mode,
            trust: Trust::Anyone,
            client_cert: setting("sslcert", "PGSSLCERT").map(PathBuf::from),
            client_key: setting("sslkey", "PGSSLKEY").map(PathBuf::from),
        };
        if (names_socket && server.address.is_none()) || mode <= Mode::Allow {
            return Ok(Self { url, server: Server { mode: Mode::Disable, ..server } });
        }

        let in_home = |name: &str| Some(home?.join(".postgresql").join(name)).filter(|path| path.exists());
        let roots = named_roots.map(PathBuf::from).or_else(|| in_home("root.crt"));
        server.trust = match roots.filter(|_| !uses_system_roots) {
            Some(roots) => Trust::RootFile {
                roots,
                revocations: named_crl.map(PathBuf::from).or_else(|| in_home("root.crl")),
            },
            None if named_crl.is_some() => {
                return Err(refusal("sslcrl needs a file of root certificates".into())
                    .fix("name that file in sslrootcert"));
            }
            None if uses_system_roots => Trust::SystemRoots,
            None if mode >= Mode::VerifyCa => {
                let why = format!("sslmode={} has no root certificate to verify with", mode.name());
                return Err(refusal(why).fix(
                    "name the authority's file in sslrootcert or put it at ~/.postgresql/root.crt; for a public \
                     authority, use sslmode=verify-full&sslrootcert=system",
                ));
            }
            None => Trust::Anyone,
        };
        Ok(Self { url, server })
    }
}

/// Maps sqlx's own spellings of parameters to libpq's.
fn canonical(name: &str) -> &str {
    match name {
        "ssl-mode" => "sslmode",
        "ssl-root-cert" | "ssl-ca" => "sslrootcert",
        "ssl-cert" => "sslcert",
        "ssl-key" => "sslkey",
        other => other,
    }
}

fn is_for_sqlx(name: &str) -> bool {
    FOR_SQLX.contains(&name) || name.starts_with("options[")
}

/// A misspelt `sslmode` would otherwise leave the connection unprotected.
fn check_known(name: &str) -> Result<()> {
    let known = [&FOR_SQLX[..], &FOR_TLS, &WITHOUT_EFFECT, &UNSUPPORTED.map(|(name, ..)| name)].concat();
    if is_for_sqlx(name) || known.contains(&name) {
        return Ok(());
    }
    let fix = nearest(name, known)
        .map_or("remove it".into(), |near| format!("remove it, or did you mean `{near}`?"));
    Err(refusal(format!("modhost does not know the parameter `{}`", excerpt(name))).fix(fix))
}

fn refusal(why: String) -> Error {
    Code::InvalidConfig.because(format!("`database_url` cannot be used: {why}"))
}

impl Mode {
    const ALL: [Self; 6] =
        [Self::Disable, Self::Allow, Self::Prefer, Self::Require, Self::VerifyCa, Self::VerifyFull];

    pub fn name(self) -> &'static str {
        match self {
            Self::Disable => "disable",
            Self::Allow => "allow",
            Self::Prefer => "prefer",
            Self::Require => "require",
            Self::VerifyCa => "verify-ca",
            Self::VerifyFull => "verify-full",
        }
    }

    fn parse(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
            refusal(format!("`{}` is not an sslmode", excerpt(text)))
                .fix(format!("set sslmode or PGSSLMODE to one of {}", Self::ALL.map(Self::name).join(", ")))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn read(query: &str, variables: &[(&str, &str)], home: Option<&Path>) -> Result<(Mode, Trust)> {
        let variable = |name: &str| Some(variables.iter().find(|(known, _)| *known == name)?.1.to_owned());
        Parameters::read(&format!("postgres://u@db.example/d?{query}"), variable, home)
            .map(|read| (read.server.mode, read.server.trust))
    }

    fn verified(security: Result<(Mode, Trust)>) -> (Mode, PathBuf) {
        match security.unwrap() {
            (mode, Trust::RootFile { roots, .. }) => (mode, roots),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_root_file_is_found_in_the_url_the_environment_or_the_home() {
        let home = tempfile::tempdir().unwrap();
        let require = (Mode::Require, Trust::Anyone);
        assert_eq!(read("sslmode=require", &[], Some(home.path())).unwrap(), require);
        let default_file = home.path().join(".postgresql/root.crt");
        fs::create_dir(home.path().join(".postgresql")).unwrap();
        fs::write(&default_file, "").unwrap();
        let home = Some(home.path());

        let variables = [("PGSSLMODE", "verify-ca"), ("PGSSLROOTCERT", "/env.crt")];
        assert_eq!(verified(read("sslmode=require", &[], home)), (Mode::Require, default_file));
        assert_eq!(verified(read("", &variables, home)), (Mode::VerifyCa, "/env.crt".into()));
        let in_url = read("ssl-mode=require&sslrootcert=/url.crt", &variables, home);
        assert_eq!(verified(in_url), (Mode::Require, "/url.crt".into()));
        let weaker = [("PGSSLMODE", "disable"), ("PGSSLROOTCERT", "/env.crt")];
        for query in ["requiressl=1", "ssl=true", "host=/run/postgresql&hostaddr=127.0.0.1&sslmode=require"] {
            assert_eq!(verified(read(query, &weaker, home)), (Mode::Require, "/env.crt".into()), "{query}");
        }
        assert_eq!(read("sslrootcert=system", &[], home).unwrap(), (Mode::VerifyFull, Trust::SystemRoots));
        assert_eq!(read("host=/run/postgresql", &variables, home).unwrap(), (Mode::Disable, Trust::Anyone));
    }

    #[test]
    fn no_security_parameter_is_ignored() {
        for (query, variables, cause) in [
            ("sslmod=verify-full", &[][..], "did you mean `sslmode`"),
            ("", &[("PGSSLMODE", "verify_full")], "is not an sslmode"),
            ("sslmode=verify-full", &[], "no root certificate"),
            ("sslmode=require&sslrootcert=system", &[], "too weak"),
            ("sslmode=require&channel_binding=require", &[], "channel_binding"),
            ("", &[("PGGSSENCMODE", "require")], "PGGSSENCMODE"),
            ("require_auth=scram-sha-256", &[], "require_auth"),
            ("ssl_min_protocol_version=TLSv1.3", &[], "ssl_min_protocol_version"),
            ("sslmode=require&sslcrl=/root.crl", &[], "sslcrl needs"),
        ] {
            let error = read(query, variables, None).unwrap_err().to_string();
            assert!(error.contains(cause), "{query}: {error}");
        }
        let harmless = read("ssl=true&channel_binding=prefer&connect_timeout=5", &[], None);
        assert_eq!(harmless.unwrap(), (Mode::Require, Trust::Anyone));
    }
}
