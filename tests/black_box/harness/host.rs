use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Write},
    ops::Deref,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex},
    thread,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

use super::{Api, Package, Value, binaries, binary, processes, until, until_some};

/// A fresh root, and the `modhost serve` on it once started. It derefs to that host's API.
pub struct Host {
    pub root: PathBuf,
    pub env: BTreeMap<String, String>,
    serving: Option<(Running, Api)>,
    scratch: TempDir,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Done {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A command that runs on, and is killed when this is dropped.
pub struct Running {
    child: Child,
    output: [Arc<Mutex<String>>; 2],
}

impl Host {
    pub fn new() -> Self {
        let scratch = TempDir::with_prefix("modhost-test-").unwrap();
        let root = scratch.path().canonicalize().unwrap().join("root");
        Self { root, env: BTreeMap::new(), serving: None, scratch }
    }

    pub fn started() -> Self {
        Self::configured("")
    }

    pub fn configured(toml: &str) -> Self {
        let mut host = Self::new();
        host.configure(toml);
        host.start();
        host
    }

    pub fn running(package: Package) -> Self {
        let host = Self::started();
        host.run(package);
        host
    }

    /// Gives the host a database of its own on the server that `tests/run` has started.
    pub fn use_postgres(&mut self) {
        let folder = std::env::var("TEST_POSTGRES_SOCKET_FOLDER").expect("run this through tests/run");
        let name = format!("host_{}", fastrand::u64(..));
        assert!(
            Command::new("createdb")
                .args(["-h", &folder, "-U", "postgres", &name])
                // As most databases do, it sorts text otherwise than by its bytes.
                .args(["--template=template0", "--locale-provider=icu", "--icu-locale=en"])
                .status()
                .unwrap()
                .success()
        );
        self.set_env("MODHOST_DATABASE_URL", &format!("postgres://postgres@localhost/{name}?host={folder}"));
    }

    /// A host with an empty root that is to join this one's fleet. Only its name is its own.
    pub fn another(&self, name: &str) -> Self {
        let mut host = Self::new();
        host.env.clone_from(&self.env);
        if let Ok(key) = fs::read_to_string(self.root.join("master.key")) {
            host.set_env("MODHOST_MASTER_KEY", key.trim());
        }
        host.set_env("MODHOST_HOST_NAME", name);
        host
    }

    /// Puts the operator in a time zone where no day ends during the test.
    pub fn at_noon(self) -> Self {
        let hour = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600 % 24;
        self.cli(&["operator", "--timezone", &format!("Etc/GMT{:+}", hour as i64 - 12)]);
        self
    }

    pub fn configure(&self, toml: impl AsRef<[u8]>) {
        if !toml.as_ref().is_empty() {
            fs::create_dir_all(&self.root).unwrap();
            fs::write(self.root.join("modhost.toml"), toml).unwrap();
        }
    }

    pub fn set_env(&mut self, name: &str, value: &str) {
        self.env.insert(name.into(), value.into());
    }

    /// For a test that waits until a lease has ended. Hosts that join this one have the same.
    pub fn shorten_lease(&mut self, millis: u32) {
        self.set_env("MODHOST_TEST_LEASE_MS", &millis.to_string());
    }

    pub fn start(&mut self) {
        self.adopt(self.spawn(&["serve", "--listen", "127.0.0.1:0"]));
    }

    /// Takes a program that hosts this root as the host.
    pub fn adopt(&mut self, mut running: Running) {
        let url = until_some("host.json names the host", || {
            assert!(!running.has_ended(), "the host exited: {}", running.stderr());
            let announced: Value =
                serde_json::from_slice(&fs::read(self.root.join("host.json")).ok()?).ok()?;
            let url = announced["localUrl"].as_str().or(announced["url"].as_str());
            // An application may have started the host.
            let pid = u32::try_from(announced["pid"].as_u64()?).ok()?;
            (pid == running.pid() || processes::parent(pid) == Some(running.pid()))
                .then(|| url.unwrap().to_owned())
        });
        let token = fs::read_to_string(self.root.join("operator.token")).unwrap();
        self.serving = Some((running, Api::new(&url, token.trim())));
    }

    /// By `SIGTERM`.
    pub fn stop(&mut self) {
        let (mut running, _) = self.serving.take().unwrap();
        assert_eq!(running.end_with(Signal::SIGTERM).code(), Some(0), "{}", running.stderr());
    }

    /// For a host that has been sent its signal. A second one would stop it at once.
    pub fn until_stopped(&mut self) {
        let (mut running, _) = self.serving.take().unwrap();
        assert_eq!(running.wait().code(), Some(0), "{}", running.stderr());
    }

    pub fn kill(&mut self) {
        self.serving = None;
    }

    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    pub fn process(&self) -> &Running {
        &self.serving.as_ref().expect("the host has been started").0
    }

    pub fn pid(&self) -> u32 {
        self.process().pid()
    }

    /// A mod's pids as its processes know them.
    pub fn own_pids(&self, id: &str) -> Vec<u32> {
        self.pids(id).into_iter().map(processes::own_pid).collect()
    }

    /// Finds the process of a mod that knows itself by this pid.
    pub fn find_process(&self, id: &str, own_pid: &Value) -> u32 {
        let mut tree =
            self.pids(id).into_iter().flat_map(|pid| [vec![pid], processes::descendants(pid)].concat());
        tree.find(|pid| *own_pid == processes::own_pid(*pid)).unwrap()
    }

    /// Signals a process, if it is one of this host's.
    pub fn signal(&self, pid: u32, signal: Signal) -> bool {
        processes::descendants(self.pid()).contains(&pid) && kill(Pid::from_raw(pid as i32), signal).is_ok()
    }

    /// Kills one of a mod's processes, and returns once that has gone.
    pub fn kill_mod(&self, id: &str) {
        let pid = until_some("it runs", || {
            self.pids(id).into_iter().find(|pid| self.signal(*pid, Signal::SIGKILL))
        });
        until("it has gone", || !processes::is_live(pid));
    }

    /// To the host itself.
    pub fn send_signal(&self, signal: Signal) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    pub fn command(&self, program: &str) -> Command {
        self.command_at(binary(program))
    }

    /// Any Cargo that it runs shares the workspace's built dependencies, and replaces none of its binaries.
    pub fn command_at(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("CARGO_BUILD_BUILD_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
        command.env("CARGO_TARGET_DIR", self.outside("target"));
        binaries::variables_of_this_test().for_each(|name| _ = command.env_remove(name));
        command.env_remove("CLICOLOR_FORCE").envs(&self.env);
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Running {
        Running::spawn(self.command("modhost").arg("--root").arg(&self.root).args(arguments))
    }

    pub fn cli_with_input(&self, arguments: &[&str], input: &[u8]) -> Done {
        Done::of(self.command("modhost").arg("--root").arg(&self.root).args(arguments), input)
    }

    /// The command must succeed.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Done {
        let done = self.cli_with_input(arguments, b"");
        assert_eq!(done.code, Some(0), "modhost {arguments:?}: {}", done.stderr);
        done
    }

    #[track_caller]
    pub fn cli_json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.cli(&[arguments, &["--json"]].concat()).stdout).unwrap()
    }

    /// The command must fail. Returns its standard error.
    #[track_caller]
    pub fn refused(&self, arguments: &[&str]) -> String {
        let done = self.cli_with_input(arguments, b"");
        assert_eq!(done.code, Some(1), "modhost {arguments:?}: {done:?}");
        done.stderr
    }

    #[track_caller]
    pub fn refused_to_serve(&self) -> String {
        let mut running = self.spawn(&["serve", "--listen", "127.0.0.1:0"]);
        assert_eq!(running.wait().code(), Some(1));
        until_some("it has said why", || {
            Some(running.stderr()).filter(|said| said.contains("hint") || said.contains("fix"))
        })
    }

    #[track_caller]
    pub fn set_secret(&self, id: &str, key: &str, value: &str) {
        let done = self.cli_with_input(&["secrets", "set", id, key], value.as_bytes());
        assert_eq!(done.code, Some(0), "{}", done.stderr);
    }

    /// Writes a package into a new folder, and returns its path.
    pub fn write(&self, package: Package) -> String {
        package.write_in(&TempDir::new_in(&self.scratch).unwrap().keep())
    }

    #[track_caller]
    pub fn install(&self, package: Package) -> Done {
        self.cli(&["install", &self.write(package)])
    }

    #[track_caller]
    pub fn run(&self, package: Package) -> Done {
        self.cli(&["install", &self.write(package), "--enable"])
    }

    #[track_caller]
    pub fn refused_to_run(&self, package: Package) -> String {
        self.refused(&["install", &self.write(package), "--enable"])
    }

    /// A path outside the root.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.scratch.path().canonicalize().unwrap().join(name)
    }

    pub fn data(&self, id: &str) -> PathBuf {
        self.root.join("mods/mod-data").join(id)
    }

    /// Makes the file that a call or an activation is waiting for.
    pub fn release(&self, id: &str, file: &str) {
        fs::write(self.data(id).join(file), "").unwrap();
    }

    pub fn journal(&self, id: &str) -> Vec<String> {
        fs::read_to_string(self.data(id).join("journal"))
            .unwrap_or_default()
            .lines()
            .map(Into::into)
            .collect()
    }

    pub fn journaled(&self, id: &str, line: &str) -> usize {
        self.journal(id).iter().filter(|written| *written == line).count()
    }

    #[track_caller]
    pub fn until_journaled(&self, id: &str, line: &str) {
        until(&format!("{id} has journaled {line:?}"), || self.journaled(id, line) > 0);
    }

    /// Returns the log, once it holds the text.
    #[track_caller]
    pub fn until_logged(&self, id: &str, text: &str) -> String {
        until_some(&format!("{id} has logged {text:?}"), || {
            Some(self.cli(&["logs", id]).stdout).filter(|log| log.contains(text))
        })
    }

    pub fn names_in(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

impl Deref for Host {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.serving.as_ref().expect("the host has been started").1
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Some((running, _)) = self.serving.as_ref().filter(|_| thread::panicking()) {
            eprintln!("the host's log:\n{}", running.stderr());
        }
    }
}

impl Done {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        _ = child.stdin.take().unwrap().write_all(input);
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        fn collect(stream: impl std::io::Read + Send + 'static) -> Arc<Mutex<String>> {
            let text = Arc::<Mutex<String>>::default();
            let sink = Arc::clone(&text);
            let lines = BufReader::new(stream).lines().map_while(Result::ok);
            thread::spawn(move || lines.for_each(|line| *sink.lock().unwrap() += &(line + "\n")));
            text
        }

        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let output = [collect(child.stdout.take().unwrap()), collect(child.stderr.take().unwrap())];
        Self { child, output }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdin(&mut self) -> &mut impl Write {
        self.child.stdin.as_mut().unwrap()
    }

    pub fn stdout(&self) -> String {
        self.output[0].lock().unwrap().clone()
    }

    pub fn stderr(&self) -> String {
        self.output[1].lock().unwrap().clone()
    }

    /// With no deadline, for a command that builds: it may be waiting for another build in the same folder.
    #[track_caller]
    pub fn until_it_says(&mut self, text: &str, times: usize) {
        while (self.stdout() + &self.stderr()).matches(text).count() < times {
            assert!(
                !self.has_ended(),
                "it ended without saying {text:?}: {}{}",
                self.stdout(),
                self.stderr()
            );
            thread::sleep(std::time::Duration::from_millis(20));
        }
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Closes its standard input first.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.child.stdin = None;
        until_some("the command has ended", || self.child.try_wait().unwrap())
    }

    pub fn end_with(&mut self, signal: Signal) -> ExitStatus {
        assert!(!self.has_ended(), "{}", self.stderr());
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
