use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::Once,
};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// One of the workspace's binaries. Cargo builds only this package's own for a test, so the rest are built here.
pub fn binary(name: &str) -> PathBuf {
    static BUILD: Once = Once::new();

    BUILD.call_once(|| {
        if env::var_os("TEST_BINARIES_ARE_BUILT").is_some() {
            return;
        }
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--workspace", "--bins"]).current_dir(repository());
        cargo.args((!cfg!(debug_assertions)).then_some("--release"));
        for name in variables_of_this_test() {
            cargo.env_remove(name);
        }
        assert!(cargo.status().unwrap().success(), "the workspace does not build");
    });
    Path::new(env!("CARGO_BIN_EXE_unruly")).with_file_name(name)
}

/// Build scripts watch these, so a nested Cargo that saw them would build everything again.
pub(super) fn variables_of_this_test() -> impl Iterator<Item = String> {
    let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_BIN_", "CARGO_CRATE_", "OUT_DIR", "MODHOST_"];
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(move |name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
}
