//! Checks that a package with Python dependencies installs the same everywhere, with no compiler.

use std::path::Path;

use modhost_common::{
    error::{IoContext, Result},
    release::Release,
};
use modhost_engine::{engine::Engine, instance::installer, operations::watch::Verdict};
use modhost_protocol::manifest::Installer;

use super::Finding;

const PLATFORMS: [(&str, &str); 3] = [
    ("Linux", "x86_64-unknown-linux-gnu"),
    ("Apple silicon", "aarch64-apple-darwin"),
    ("Intel Macs", "x86_64-apple-darwin"),
];

/// Returns the findings on its lock file and on its wheels.
pub(super) async fn examine(engine: &Engine, release: &Release, folder: &Path) -> Result<[Finding; 2]> {
    let runtime = engine.runtime().await?;
    let log = engine.logs().of(release.id());
    installer::copy_project(Installer::Uv, &release.folder, folder).cannot("write", folder)?;
    let run = async |arguments: &[&str]| {
        runtime.run_installer(Installer::Uv, folder, arguments, engine.config().sandbox, &log).await
    };
    let lock = if release.folder.join("uv.lock").exists() {
        match run(&["lock", "--check", "--quiet"]).await {
            Ok(()) => (Verdict::Ok, "uv.lock matches pyproject.toml".into()),
            Err(failure) => (Verdict::Problem, format!("{}\nrun `uv lock`", failure.reason)),
        }
    } else {
        (
            Verdict::Warning,
            "there is no uv.lock, so each install takes that day's versions; run `uv lock`".into(),
        )
    };
    if let Err(failure) = run(&["lock", "--quiet"]).await {
        return Ok([lock, (Verdict::Problem, format!("{}\n{}", failure.reason, failure.hint))]);
    }
    let mut faults = Vec::new();
    for (name, platform) in PLATFORMS {
        let plan =
            ["sync", "--frozen", "--dry-run", "--quiet", "--no-dev", "--no-build", "--no-install-local"];
        let planned = run(&[&plan[..], &["--python-platform", platform]].concat()).await;
        faults.extend(planned.err().map(|failure| format!("on {name}, {}", failure.reason)));
    }
    let wheels = if faults.is_empty() {
        (Verdict::Ok, "each dependency has one for Linux, Apple silicon and Intel Macs".into())
    } else {
        (
            Verdict::Problem,
            format!(
                "{}\ncap that dependency on that platform, with a marker, at a version that has a wheel",
                faults.join("\n")
            ),
        )
    };
    Ok([lock, wheels])
}
