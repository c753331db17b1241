//! `modhost exec memory`.

pub fn main() -> std::process::ExitCode {
    eprintln!("memory: install it with `modhost install mods/memory --build --enable`");
    std::process::ExitCode::FAILURE
}
