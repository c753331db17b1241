//! `new`, `check`, `pack` and `schema`.

use std::{
    env, fs, io,
    io::IsTerminal,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use clap::{Args, Subcommand};
use minisign::SecretKey;
use modhost_common::{
    config::{Config, Limits},
    error::{Code, IoContext},
};
use modhost_engine::operations::watch::Verdict;
use modhost_package::{build, build::Profile, source::signature};
use modhost_protocol::{manifest::Manifest, shell::operand};
use serde_json::json;

use super::{application::StandIn, check, dev, scaffold, scaffold::Language, signing, values::Given};
use crate::{
    Outcome,
    args::{AsUser, Global, examples, parse_pair},
    mods::inspect,
    terminal::{output, signals::until_interrupted},
};

#[derive(Subcommand)]
pub enum Authoring {
    /// Write a new mod, with a route, a tool, a setting, a panel and tests
    #[command(after_help = examples(&["modhost new weather", "modhost new weather --lang python"]))]
    New {
        /// Its folder, whose name becomes its id
        name: PathBuf,
        /// Its language
        #[arg(long, value_enum, default_value_t = Language::Rust)]
        lang: Language,
    },
    /// Run a mod in a scratch host, and swap in a new build on every save
    #[command(after_help = examples(&["modhost dev .", "modhost dev . --attach", r#"modhost dev . --user u1 --claim tenant=red --service 'tracker.issue={"id": 1}'"#, "modhost dev . --root /tmp/kept   # keeps its data and values"]))]
    Dev {
        /// The folder that holds mod.json
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Address and port
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = Config::parse_listen)]
        listen: SocketAddr,
        /// Wait for you to start the mod, such as under a debugger, with no deadlines
        #[arg(long)]
        attach: bool,
        /// Also build and run this mod, which yours depends on
        #[arg(long, value_name = "PATH")]
        with: Vec<PathBuf>,
        #[command(flatten)]
        values: GivenValues,
    },
    /// Hold a mod in any language to the protocol
    #[command(after_help = examples(&["modhost check .", "modhost check weather-1.0.0.zip --json --secret apiKey=WEATHER_KEY", r#"modhost check . --point 'issue.before_save={"title": "Tea"}' --user u1"#]))]
    Check {
        /// Its folder, or its archive
        #[arg(default_value = ".")]
        path: PathBuf,
        /// Also run one of its points with this input
        #[arg(long, value_name = "NAME=JSON", value_parser = parse_pair)]
        point: Vec<(String, String)>,
        #[command(flatten)]
        values: GivenValues,
    },
    /// Build a mod for release, and make a ZIP file of it
    #[command(after_help = examples(&["modhost pack .", "modhost pack . --output dist/weather.zip --sign"]))]
    Pack {
        /// The folder that holds mod.json
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// The file to write [default: ID-VERSION.zip, .brxt or .mcpb]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Sign it with this minisign key [default: ~/.minisign/minisign.key]; a password is asked for or piped in
        #[arg(long, value_name = "KEY")]
        sign: Option<Option<PathBuf>>,
    },
    /// Print the JSON Schema of mod.json, for editors
    #[command(after_help = examples(&["modhost schema > mod.schema.json"]))]
    Schema,
}

#[derive(Args)]
pub struct GivenValues {
    /// Give the mod a setting
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    setting: Vec<(String, String)>,
    /// Give the mod a secret, from the variable with this name
    #[arg(long, value_name = "KEY=VARIABLE", value_parser = parse_pair)]
    secret: Vec<(String, String)>,
    /// Answer a method of the application's with this
    #[arg(long, value_name = "SERVICE.METHOD=JSON", value_parser = parse_pair)]
    service: Vec<(String, String)>,
    #[command(flatten)]
    caller: AsUser,
}

impl From<GivenValues> for Given {
    fn from(GivenValues { setting, secret, service, caller }: GivenValues) -> Self {
        Self {
            settings: setting,
            secrets: secret,
            application: StandIn { user: caller.user(), stubs: service },
        }
    }
}

pub async fn run(global: &Global, verb: Authoring) -> Outcome {
    match verb {
        Authoring::New { name, lang } => new(&name, lang, global.json),
        Authoring::Dev { dir, listen, attach, with, values } => {
            dev::run(global, &dir, listen, attach, &with, &values.into()).await
        }
        Authoring::Check { path, point, values } => {
            until_interrupted(check(global, &path, &point, &values.into())).await
        }
        Authoring::Pack { dir, output, sign } => {
            let key = sign.map(read_key).transpose()?;
            until_interrupted(pack(&dir, output, key, global.json)).await
        }
        Authoring::Schema => {
            output::print(format_args!("{:#}", Manifest::json_schema()));
            Ok(())
        }
    }
}

fn new(folder: &Path, language: Language, as_json: bool) -> Outcome {
    let id = scaffold::create(folder, language)?;
    let shown = folder.to_string_lossy();
    if as_json {
        output::json(&json!({"id": id, "path": shown}).to_string());
    }
    output::note(&format!("Made the mod `{id}`. Run it, and edit {} while it runs:", language.main_file()));
    output::eprint(format_args!("\n  cd {}\n  modhost dev .\n", operand(&shown)));
    output::note(&format!("`{}` runs its tests.", language.test_command()));
    Ok(())
}

async fn check(global: &Global, path: &Path, runs: &[(String, String)], given: &Given) -> Outcome {
    let checks = check::check(path, runs, given, global.assemble).await?;
    if global.json {
        output::json(
            &json!({"ok": checks.iter().all(|check| check.verdict != Verdict::Problem), "checks": checks})
                .to_string(),
        );
    } else {
        inspect::print_checks(&checks);
    }
    inspect::conclude(&checks)
}

fn read_key(file: Option<PathBuf>) -> Outcome<SecretKey> {
    let file = file.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".minisign/minisign.key"));
    let password = || {
        if io::stdin().is_terminal() {
            rpassword::prompt_password("The key's password: ")
        } else {
            io::stdin().lines().next().unwrap_or(Ok(String::new()))
        }
    };
    Ok(signing::read_key(&file, || password().cannot("read the password of", &file))?)
}

async fn pack(source: &Path, output: Option<PathBuf>, key: Option<SecretKey>, as_json: bool) -> Outcome {
    let limits = Limits::default();
    let inspected = build::read_manifest(source, &limits)?;
    inspected.warnings.iter().for_each(|warning| output::warn(warning));
    if !inspected.check_errors.is_empty() {
        return Err(Code::InvalidPackage
            .because(format!("the manifest is incomplete\n{}", inspected.check_errors.join("\n")))
            .into());
    }
    let Manifest { id, version, .. } = inspected.manifest;
    let extension = inspected.format.extension();
    // In a package of another format, the version may be any text.
    let suffix = version.iter().map(|version| {
        format!("-{}", version.replace(|c: char| !c.is_ascii_alphanumeric() && !".+-".contains(c), "-"))
    });
    let name = format!("{id}{}.{extension}", suffix.collect::<String>());
    let shown =
        output.map_or(PathBuf::from(&name), |path| if path.is_dir() { path.join(&name) } else { path });
    let file = std::path::absolute(&shown).cannot("resolve", &shown)?;
    let sha256 = build::build(source, Profile::Release, Some(&file), &limits).await?.pack(&file, &limits)?;
    let public_key = key.map(|key| signing::sign(&file, &key)).transpose()?;
    if public_key.is_none() && fs::remove_file(signature::path_beside(&file)).is_ok() {
        output::warn("the signature of the file that this one replaces was removed");
    }
    let bytes = file.metadata().cannot("read", &file)?.len();
    let shown = shown.to_string_lossy();
    output::note(&format!(
        "Packed {id}: {bytes} bytes, SHA-256 {sha256}. Install it with `modhost install {}`.",
        operand(&shown)
    ));
    if let Some(key) = &public_key {
        output::note(&format!(
            "Publish {shown}{} beside it. Operators add \"{key}\" to `trusted_keys`.",
            signature::EXTENSION
        ));
    }
    if as_json {
        output::json(
            &json!({"id": id, "publicKey": public_key, "version": version, "path": shown, "bytes": bytes, "sha256": sha256})
                .to_string(),
        );
    } else {
        output::print(output::one_line(&shown));
    }
    Ok(())
}
