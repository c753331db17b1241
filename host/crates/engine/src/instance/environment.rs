//! Works out what to run for an instance, with which variables and in which sandbox.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use modhost_common::{release::Sandbox, root::Root, util::files};
use modhost_package::servers::local_addresses;
use modhost_protocol::{
    SOCKET_VARIABLE, TOKEN_VARIABLE,
    manifest::{McpServer, Program},
};
use modhost_sandbox::{
    confine::Needs,
    egress::{Egress, Lease},
    limits::Limits,
    process::{Launch, Scratch},
    program,
};

use super::{
    InstanceSpec,
    baseline::{check_sandbox, inherited},
    cache, data_folder,
    dependencies::Dependencies,
    downloads, known_servers, runner,
};

pub(super) struct Prepared {
    pub launch: Launch,
    pub scratch: Scratch,
    pub leases: Vec<Lease>,
    /// Its data, cache and temporary folders.
    pub folders: [PathBuf; 3],
}

/// Makes the instance's folders and socket. The error is a message that gives the likely cause. It blocks.
pub(super) fn prepare(
    spec: &InstanceSpec,
    dependencies: Option<&Dependencies>,
    root: &Root,
    token: &str,
) -> Result<Prepared, String> {
    let InstanceSpec { release, policy, sandbox, .. } = spec;
    let permissions = &policy.permissions;
    check_sandbox(*sandbox, release.id())?;
    if !release.folder.is_dir() {
        return Err(format!("its files are missing from {}; install it again", release.folder.display()));
    }
    root.make_room_for_start();
    let mut data = data_folder::create(root, &release.manifest).map_err(|error| error.message)?;
    let mut cache = cache::create(root, &data).map_err(|error| error.message)?;
    let mut prepared = Vec::new();
    if let Some(agent) = spec.agent_key() {
        data = data_folder::of_agent(&data, agent);
        files::create_private_dir(&data)
            .map_err(|error| format!("cannot make {}: {error}", data.display()))?;
        let mods_cache =
            std::mem::replace(&mut cache, cache::create(root, &data).map_err(|error| error.message)?);
        prepared.extend(downloads::share(&mods_cache, &cache));
    }
    let scratch = Scratch::create(root).map_err(|error| format!("cannot make its socket: {error}"))?;

    let egress = Egress::open(&permissions.network, root, &scratch.temporary)?;
    let mut environment = inherited(&egress);
    // An MCP server knows nothing of data folders. If it may write to the real home, it is meant to use that as `HOME`.
    let real_home = env::home_dir().filter(|home| spec.server.is_some() && permissions.write.contains(home));
    if real_home.is_none() {
        environment.extend(cache::variables(&cache, &data));
    }
    if let Some(McpServer::Command { words, .. }) = &spec.server {
        let npm = environment.get(OsStr::new(cache::NPM_VARIABLE));
        let has_npm_in_cache = npm.is_some_and(|folder| Path::new(folder).starts_with(&cache));
        environment.extend(known_servers::defaults(words, *sandbox, &data, has_npm_in_cache));
    }
    let mut named_by_operator = egress.reachable.clone();
    for (name, value) in &spec.variables {
        if value.contains('\0') {
            return Err(format!("the value for the variable {} holds a NUL character", name.display()));
        }
        set_own(&mut environment, &egress, name.clone(), value);
    }
    environment
        .extend([("HOME".into(), data.clone().into()), ("TMPDIR".into(), scratch.temporary.clone().into())]);
    let running_copy = dependencies.and_then(Dependencies::running_copy);
    let package = running_copy.as_ref().unwrap_or(&release.folder);
    let (mut words, folder) = match &spec.server {
        Some(McpServer::Command { words, env, cwd }) => {
            environment.extend(real_home.map(|home| ("HOME".into(), home.into())));
            for (name, value) in env {
                set_own(&mut environment, &egress, name.into(), value);
            }
            let is_connected = release.is_operators_entry();
            if is_connected {
                let variables =
                    spec.variables.iter().filter_map(|(name, value)| Some((name.to_str()?, value.as_str())));
                let variables =
                    variables.chain(env.iter().map(|(name, value)| (name.as_str(), value.as_str())));
                named_by_operator.0.extend(local_addresses::named_in(words, variables));
            }
            // A connected server's release holds no file of its own, and servers write to their working folder.
            (words.clone(), cwd.as_ref().unwrap_or(if is_connected { &data } else { package }))
        }
        _ => {
            environment.insert(SOCKET_VARIABLE.into(), scratch.socket.clone().into());
            environment.insert(TOKEN_VARIABLE.into(), token.into());
            let program = release.manifest.program.as_ref();
            let mut words = program.map(Program::words).unwrap_or_default();
            if program.is_some_and(Program::is_burrow) {
                let place = scratch.temporary.with_file_name("runner");
                words.splice(
                    ..0,
                    runner::write_in(&place).map_err(|error| format!("cannot write its runner: {error}"))?,
                );
                prepared.push(place);
                // BURROW's mods find their data folder from there.
                environment.insert("BURROW_RUNTIME_ROOT".into(), root.path().into());
            }
            (words, package)
        }
    };
    if let Some(copy) = &running_copy {
        // `${package}` has been expanded to the release, where a script would not find its imports.
        let (release, copy) = (release.folder.to_string_lossy(), copy.to_string_lossy());
        words.iter_mut().for_each(|word| *word = word.replace(&*release, &copy));
    }
    let (name, arguments) = words.split_first().ok_or("it has neither `server` nor `command`")?;
    if !folder.is_dir() {
        return Err(format!("its working folder {} does not exist", folder.display()));
    }
    // It decides which installations are granted, so it is the operator's: the host's own, or that of a connected server.
    let of_entry = environment.get(OsStr::new("PATH")).filter(|_| release.is_operators_entry());
    let search_path = of_entry.cloned().unwrap_or_else(program::search_path);
    let mut own_search_path = search_path.clone();
    let mut programs = Vec::new();
    if let Some(installed) = dependencies {
        installed.activate(&mut environment);
        own_search_path = installed.search_path(&search_path);
        programs = installed.interpreters(&search_path);
        prepared.push(installed.folder());
    }
    let program = program::find(name, folder, &own_search_path)?;
    program::check(&program)?;
    programs.extend(program::with_interpreters(program.clone(), folder, &own_search_path)?);
    let needs = Needs {
        permissions,
        release: &release.folder,
        prepared,
        own_folders: &[&data, &cache, &scratch.temporary],
        socket: &scratch.socket,
        programs: &programs,
        search_path: &search_path,
        named_by_host: egress.readable,
        named_by_operator,
        private: &root.private_paths(),
    };
    let launch = Launch {
        program,
        arguments: arguments.to_vec(),
        environment: environment.into_iter().collect(),
        folder: folder.clone(),
        confinement: (*sandbox != Sandbox::Off).then(|| needs.confinement()),
        scratch: scratch.folders.clone(),
        limits: Limits::of(policy),
    };
    let folders = [data, cache, scratch.temporary.clone()];
    Ok(Prepared { launch, scratch, leases: egress.leases, folders })
}

/// A mod's own `HTTPS_PROXY` replaces the host's in its other spelling too, which a program may prefer.
fn set_own(environment: &mut BTreeMap<OsString, OsString>, egress: &Egress, name: OsString, value: &str) {
    for (spelling, of_host) in egress.variables.iter().filter(|(other, _)| name.eq_ignore_ascii_case(other)) {
        environment.entry(spelling.into()).and_modify(|held| {
            if held == of_host.as_str() {
                *held = value.into();
            }
        });
    }
    environment.insert(name, value.into());
}
