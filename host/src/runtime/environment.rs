//! Works out what to run for an instance, with which variables and behind which walls.

use std::{collections::BTreeMap, env, ffi::OsString, path::PathBuf};

use modhost_protocol::{
    SOCKET_VARIABLE, TOKEN_VARIABLE,
    manifest::{McpServer, Network, Program},
};

use super::Blueprint;
use crate::{
    config::Sandbox,
    files,
    process::{
        Launch, Scratch,
        confine::{Kernel, Needs},
        program,
    },
    root::Root,
};

const DEFAULTS: [(&str, &str); 2] = [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("LANG", "C.UTF-8")];
const INHERITED: [&str; 3] = ["PATH", "LANG", "TZ"];
const PROXIES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];
const TRUST_STORES: [&str; 4] =
    ["SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"];

/// Makes the instance's folders and socket. An error is the likely cause, for people. It blocks.
pub(super) fn prepare(blueprint: &Blueprint, root: &Root, token: &str) -> Result<(Launch, Scratch), String> {
    let Blueprint { release, policy, sandbox, .. } = blueprint;
    let permissions = &policy.permissions;
    let gaps = Kernel::running().gaps(&permissions.network);
    if *sandbox == Sandbox::Required && !gaps.is_empty() {
        return Err(format!(
            "`sandbox` is \"required\", and on this kernel a mod could {}",
            gaps.join("; and ")
        ));
    }
    if !release.folder.is_dir() {
        return Err(format!("its files are missing from {}; install it again", release.folder.display()));
    }
    let data = root.data(release.id());
    files::create_private_dir(&data).map_err(|error| format!("cannot make {}: {error}", data.display()))?;
    let scratch = Scratch::create(root).map_err(|error| format!("cannot make its socket: {error}"))?;

    let mut environment = inherited(permissions.network != Network::None);
    let trust_stores = TRUST_STORES.iter().filter_map(|name| environment.get(&OsString::from(name)));
    let trust_stores: Vec<PathBuf> = trust_stores.flat_map(env::split_paths).collect();
    // The operator's own, not one that a setting hands over: it decides which installations are granted.
    let search_path = environment.get(&OsString::from("PATH")).cloned().unwrap_or_default();
    for (name, value) in &blueprint.variables {
        if value.contains('\0') {
            return Err(format!("the value for the variable {} holds a NUL character", name.display()));
        }
        environment.insert(name.clone(), value.as_str().into());
    }
    environment
        .extend([("HOME".into(), data.clone().into()), ("TMPDIR".into(), scratch.temporary.clone().into())]);
    let (words, folder) = match &blueprint.server {
        Some(McpServer::Command { words, env, cwd }) => {
            // It knows nothing of data folders, so one that is given the real home is meant to find it there.
            let home = env::home_dir().filter(|home| permissions.write.contains(home));
            environment.extend(home.map(|home| ("HOME".into(), home.into())));
            environment.extend(env.iter().map(|(name, value)| (name.into(), value.into())));
            (words.clone(), cwd.as_ref().unwrap_or(&release.folder))
        }
        _ => {
            environment.insert(SOCKET_VARIABLE.into(), scratch.socket.clone().into());
            environment.insert(TOKEN_VARIABLE.into(), token.into());
            (release.manifest.program.as_ref().map(Program::words).unwrap_or_default(), &release.folder)
        }
    };
    let (name, arguments) = words.split_first().ok_or("it has neither `server` nor `command`")?;
    if !folder.is_dir() {
        return Err(format!("its working folder {} does not exist", folder.display()));
    }
    let program = program::find(name, folder, &search_path)?;
    program::check(&program)?;
    let needs = Needs {
        permissions,
        release: &release.folder,
        own_folders: [&data, &scratch.temporary],
        socket: &scratch.socket,
        programs: &program::with_interpreters(program.clone(), folder, &search_path)?,
        search_path: &search_path,
        trust_stores,
        private: &root.private_paths(),
    };
    let launch = Launch {
        program,
        arguments: arguments.to_vec(),
        environment: environment.into_iter().collect(),
        folder: folder.clone(),
        confinement: (*sandbox != Sandbox::Off).then(|| needs.confinement()),
        scratch: scratch.folders.clone(),
    };
    Ok((launch, scratch))
}

fn inherited(has_network: bool) -> BTreeMap<OsString, OsString> {
    let for_network = PROXIES.iter().chain(&TRUST_STORES).filter(|_| has_network);
    // Proxies are as often set in lowercase.
    let read = |name: &str| {
        env::var_os(name).or_else(|| env::var_os(name.to_lowercase()).filter(|_| PROXIES.contains(&name)))
    };
    let found = INHERITED.iter().chain(for_network).filter_map(|name| Some((name.into(), read(name)?)));
    DEFAULTS.map(|(name, value)| (name.into(), value.into())).into_iter().chain(found).collect()
}
