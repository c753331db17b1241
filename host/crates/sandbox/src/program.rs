//! Finding a mod's program, and explaining why it does not run.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io,
    io::Read,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use modhost_protocol::text::one_line;
use nix::errno::Errno;

/// Scripts may name scripts as their interpreters, about as deep as the kernel follows.
const MAX_INTERPRETERS: usize = 5;

/// Finds a program: relative to `folder` if `name` has a slash, and otherwise on `search_path`.
pub fn find(name: &str, folder: &Path, search_path: &OsStr) -> Result<PathBuf, String> {
    if name.contains('/') {
        let path: PathBuf = folder.join(name).components().collect();
        return if path.exists() {
            Ok(path)
        } else {
            Err(format!("the program {} does not exist", path.display()))
        };
    }
    let mut places = env::split_paths(search_path).map(|place| folder.join(place).join(name));
    places.find(|path| path.is_file() && is_executable(path)).ok_or_else(|| {
        let fix = if folder.join(name).is_file() {
            format!("write ./{name} for the file in the package")
        } else {
            format!("{}, or start the host with its folder on PATH", how_to_get(name))
        };
        one_line(&format!("the program `{name}` is not on PATH ({}); {fix}", search_path.display()))
    })
}

pub fn how_to_get(name: &str) -> &'static str {
    match name {
        "uv" | "uvx" => "install uv with `pip install uv` or from https://docs.astral.sh/uv",
        "node" | "npx" => "install Node.js 20 or later with your package manager or from https://nodejs.org",
        "git" => "install it with your package manager, as in `apt install git`",
        _ => "install it",
    }
}

/// The host's `PATH`, which its mods inherit.
pub fn search_path() -> OsString {
    env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into())
}

/// The program, then the interpreters that its `#!` line leads to.
pub fn with_interpreters(
    program: PathBuf,
    folder: &Path,
    search_path: &OsStr,
) -> Result<Vec<PathBuf>, String> {
    let mut chain = vec![program];
    for _ in 0..MAX_INTERPRETERS {
        let Some((script, line)) = chain.last().and_then(|last| Some((last.clone(), shebang(last)?))) else {
            break;
        };
        let about = |problem: String| {
            format!("the first line of {} names an interpreter: {problem}", script.display())
        };
        if line.ends_with('\r') {
            return Err(about("it ends in a Windows line break; save the file with LF line endings".into()));
        }
        let mut words = line.split_whitespace();
        let Some(interpreter) = words.next() else { break };
        chain.push(find(interpreter, folder, search_path).map_err(about)?);
        if interpreter.ends_with("/env")
            && let Some(name) = words.find(|word| !word.starts_with('-') && !word.contains('='))
        {
            chain.push(find(name, folder, search_path).map_err(about)?);
        }
    }
    Ok(chain)
}

/// Fails if the file's mode or first bytes show that the kernel cannot run it.
///
/// Call it before `exec`, since the C library runs a file of unknown format as a shell script.
pub fn check(program: &Path) -> Result<(), String> {
    let shown = program.display();
    if !is_executable(program) {
        return Err(format!(
            "{shown} is not executable; run `chmod +x` on it in the package, and install that"
        ));
    }
    // A program may be executable and yet unreadable.
    let Ok(head) = head(program) else { return Ok(()) };
    let kind = match head.as_slice() {
        [b'#', b'!', ..] => return Ok(()),
        [0x7F, b'E', b'L', b'F', ..] => match architecture(&head) {
            Some(env::consts::ARCH) => return Ok(()),
            built_for => format!("built for the {} architecture", built_for.unwrap_or("wrong")),
        },
        [0xCF | 0xCE, 0xFA, 0xED, 0xFE, ..] | [0xCA, 0xFE, 0xBA, 0xBE, ..] => "a macOS program".into(),
        [b'M', b'Z', ..] => "a Windows program".into(),
        [0xEF, 0xBB, 0xBF, b'#', b'!', ..] => {
            return Err(format!("{shown} has a byte-order mark before its `#!` line; save it without one"));
        }
        _ => {
            return Err(format!(
                "{shown} is neither a Linux program nor a script; a script starts with a `#!` line"
            ));
        }
    };
    Err(format!("{shown} is {kind}, and this machine runs Linux on {}; build it for that", env::consts::ARCH))
}

/// The likely cause of a failed `exec`.
pub fn explain(program: &Path, error: &io::Error) -> String {
    let cause = match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ENOENT) => {
            "; the file exists, so its interpreter, the dynamic loader that it was linked for, is missing: \
             build it on this distribution, or link it statically"
        }
        Some(Errno::EACCES) => "; is its file system mounted `noexec`, or does it need `permissions.read`?",
        Some(Errno::E2BIG) => "; a value that is handed over in `env` is too long for a variable",
        _ => "",
    };
    format!("cannot run {}: {error}{cause}", program.display())
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o111 != 0)
}

fn head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    if path.is_file() {
        File::open(path)?.take(256).read_to_end(&mut head)?;
    }
    Ok(head)
}

fn shebang(path: &Path) -> Option<String> {
    let head = head(path).ok()?;
    let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    Some(OsStr::from_bytes(line).to_string_lossy().into())
}

/// The ELF header's `e_machine`, under Rust's name for it.
fn architecture(head: &[u8]) -> Option<&'static str> {
    let field = [*head.get(18)?, *head.get(19)?];
    Some(match if head[5] == 2 { u16::from_be_bytes(field) } else { u16::from_le_bytes(field) } {
        3 => "x86",
        21 => "powerpc64",
        22 => "s390x",
        40 => "arm",
        62 => "x86_64",
        183 => "aarch64",
        243 => "riscv64",
        258 => "loongarch64",
        _ => return None,
    })
}
